// The first stage, which any worker can run: `enrich` and `map` on each record of a batch.

import { arrival, DAY, isoText, readTime } from "./calendar.js";
import { EMITTED, Entries } from "./entries.js";
import { kindOf, Refusal } from "./errors.js";
import { asObject } from "./java.js";
import { checkedText, nativeStringify, parseExact, recordText, stringifyExact } from "./json.js";
import { checkedKey } from "./keys.js";
import { output } from "./output.js";
import { steps } from "./steps.js";
import { copy, detached } from "./values.js";

const DROPPED = "";

export class Mapper {
  entries = new Entries();
  index = 0;
  /** The record in hand, if it came parsed. `map` then gets this for its text, and `JSON.parse` gives it back. */
  parsed = undefined;

  constructor(script, { fields, wantsRecords, valuesAsJson }) {
    this.script = script;
    this.wantsRecords = wantsRecords;
    this.valuesAsJson = valuesAsJson;
    this.labels = new Map(fields?.adds.map((name) => [name, `,${nativeStringify(name)}:`]));
  }

  /**
   * `text` is JSON lines or, on the fast path, one array of records narrowed to the fields that the script touches;
   * `whole` then lists those that are not narrowed. `afterRecord` hears whether each record passed.
   */
  run(text, whole, afterRecord) {
    const inputs = whole ? parseExact(text) : text.split("\n").slice(0, -1);
    const wholeOnes = new Set(whole);
    this.entries = new Entries();
    for (let index = 0; index < inputs.length; index++) {
      this.take(index, inputs[index], wholeOnes.size > 0 && wholeOnes.has(index), afterRecord);
    }
    steps.leave();
    return this.entries;
  }

  take(index, input, isWhole, afterRecord) {
    const { enrich, map } = this.script;
    const isParsed = typeof input !== "string";
    const entriesBefore = this.entries.length;
    this.index = index;
    this.parsed = isParsed ? input : undefined;
    try {
      if (!enrich && this.wantsRecords) output.fileRecord(isParsed || !output.timeField ? input : parseExact(input));
      steps.enter(index);
      if (!enrich) {
        if (map) this.addMapped(map(input));
      } else if (isParsed) {
        this.enrichInPlace(input, isWhole);
      } else {
        this.enrichAndMap(parseExact(input));
      }
      afterRecord?.(this.entries, true);
    } catch (error) {
      if (enrich && isParsed) output.records.texts.push(DROPPED);
      this.entries.truncate(entriesBefore);
      output.reject(index, error);
      afterRecord?.(this.entries, false);
    }
  }

  enrichAndMap(record) {
    const { enrich, map } = this.script;
    const returned = enrich(record);
    const records = listOf(returned === undefined ? record : returned);
    const texts = records.map((enriched) => recordText(enriched, "enrich"));
    for (let i = 0; this.wantsRecords && i < records.length; i++) {
      output.fileRecord(records[i]);
      output.records.texts.push(texts[i]);
    }
    if (map) for (const text of texts) this.addMapped(map(text));
  }

  /** Gives one line for each input: nothing, a whole record, or the new end of the record's original line. */
  enrichInPlace(record, isWhole) {
    const { enrich } = this.script;
    if (enrich(record) === null) return output.records.texts.push(DROPPED);
    output.records.texts.push(isWhole ? recordText(record, "enrich") : this.addedFields(record));
    output.fileRecord(record);
  }

  addedFields(record) {
    let added = "";
    for (const name in record) {
      const label = this.labels.get(name);
      const text = label && checkedText(record[name], name);
      if (text) added += label + text;
    }
    return `${added}}`;
  }

  addMapped(returned) {
    if (Array.isArray(returned)) for (const entry of listOf(returned)) this.addEntry(entry);
    else if (returned !== null && returned !== undefined) this.addEntry(returned);
  }

  addEntry(returned) {
    const entry = asObject(returned);
    const key = entry.mapKey ?? entry.mapkey;
    if (key === undefined || key === null) {
      if (returned instanceof Map) return; // how an Aleph2 script skips a record
      const given = typeof entry === "object" ? "no mapKey" : kindOf(entry);
      throw new TypeError(`map gave ${given}; return {mapKey, mapValue, time}, or null to skip the record`);
    }
    let value = entry.mapValue === undefined ? entry.mapValueJson : entry.mapValue;
    if (this.valuesAsJson && typeof value !== "string") value = stringifyExact(value ?? null);
    this.entries.add(this.index, checkedKey(key), detached(copy(value)), eventTime(entry));
  }

  emit(text) {
    if (!this.script.map) throw new TypeError("emit needs a map function; enrich can return an array of records");
    this.entries.add(this.index, EMITTED, text, arrival.time);
  }
}

function listOf(returned) {
  if (Array.isArray(returned)) return returned.filter((item) => item !== null && item !== undefined);
  return returned === null ? [] : [returned];
}

/** `{time: record.ts}` on a record without `ts` is a mistake, and not a wish for the time of arrival. */
function eventTime(entry) {
  if (!("time" in entry)) return arrival.time;
  const time = readTime(entry.time);
  if (Number.isNaN(time)) {
    const given = typeof entry.time === "string" ? nativeStringify(entry.time.slice(0, 100)) : String(entry.time);
    throw new Refusal(`the time ${given} is unreadable; give a Date, ISO 8601 text or an epoch number`);
  }
  if (time > arrival.time + DAY) throw new Refusal(`the time ${isoText(time)} is over a day after its arrival`);
  return time;
}
