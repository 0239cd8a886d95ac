// The stateless stage, which any worker can run: `enrich` and `map` on each record of a batch.

import { entryOf, mapKeyOf, mapValueOf } from "./aleph2/topologies.js";
import { arrival, DAY, isoText, readTime } from "./calendar.js";
import { kindOf, marker, RejectError } from "./errors.js";
import { nativeStringify, stringifyExact, withFloatsKept } from "./json.js";
import { output } from "./output.js";
import { timeInUsualFormat } from "./parse_time.js";
import { EMITTED, Entries } from "./shuffle.js";
import { checkedKey } from "./state.js";
import { copy, detached } from "./values.js";

export class Mapper {
  entries = new Entries();
  index = 0;

  constructor(script, { wantsRecords, valuesAsJson }) {
    this.script = script;
    this.wantsRecords = wantsRecords;
    this.valuesAsJson = valuesAsJson;
  }

  /** `afterRecord(entries, succeeded)` is for a script that needs each record folded before the next is mapped. */
  run(batch, afterRecord) {
    this.entries = new Entries();
    for (this.index = 0; this.index < batch.count; this.index++) this.processRecord(batch, afterRecord);
    marker.leave();
    return this.entries;
  }

  processRecord(batch, afterRecord) {
    const { enrich, map } = this.script;
    const input = batch.input(this.index);
    const entriesBefore = this.entries.length;
    try {
      if (!enrich && this.wantsRecords) output.addRecordDay(output.timeOf(input));
      marker.enter(this.index);
      if (!enrich) {
        if (map) this.addMapped(map(input));
      } else if (batch.isProjected) {
        this.enrichProjected(input, batch);
      } else {
        this.enrichAndMap(batch.parsed(input), batch);
      }
      afterRecord?.(this.entries, true);
    } catch (error) {
      if (enrich) batch.drop();
      this.entries.truncate(entriesBefore);
      output.reject(this.index, error);
      afterRecord?.(this.entries, false);
    }
  }

  /** fields.py has proved that `enrich` returns the record, a copy of it with more fields, or null. */
  enrichProjected(record, batch) {
    const { enrich } = this.script;
    const returned = enrich(record);
    if (returned === null) return batch.drop();
    const enriched = returned ?? record;
    this.writeRecord(output.timeOf(enriched), batch.textOf(enriched, this.index));
  }

  enrichAndMap(record, batch) {
    const { enrich, map } = this.script;
    const returned = enrich(record);
    if (Array.isArray(returned)) {
      const records = withoutNulls(returned);
      const texts = records.map((enriched) => batch.textOf(enriched));
      for (let i = 0; i < records.length; i++) this.writeRecord(output.timeOf(records[i]), texts[i]);
      if (map) for (let i = 0; i < records.length; i++) this.addMapped(map(withFloatsKept(records[i], texts[i])));
    } else if (returned !== null) {
      const enriched = returned === undefined ? record : returned;
      const text = batch.textOf(enriched);
      this.writeRecord(output.timeOf(enriched), text);
      if (map) this.addMapped(map(withFloatsKept(enriched, text)));
    }
  }

  writeRecord(time, text) {
    if (!this.wantsRecords) return;
    output.addRecordDay(time);
    output.records.add(text);
  }

  addMapped(returned) {
    if (Array.isArray(returned)) for (const entry of withoutNulls(returned)) this.addEntry(entry);
    else if (returned !== null && returned !== undefined && returned !== false) this.addEntry(returned);
  }

  addEntry(returned) {
    const entry = entryOf(returned);
    const key = mapKeyOf(entry);
    if (key === undefined || key === null) {
      if (returned instanceof Map) return; // how an Aleph2 script skips a record
      const given = typeof entry === "object" ? "no mapKey" : kindOf(entry);
      throw new TypeError(
        `map gave ${given}; it gets JSON text, and returns {mapKey, mapValue, time}, or null to skip`,
      );
    }
    let value = mapValueOf(entry);
    if (this.valuesAsJson && typeof value !== "string") value = stringifyExact(value ?? null);
    this.entries.add(this.index, checkedKey(key), detached(copy(value)), eventTime(entry));
  }

  emit(text) {
    if (!this.script.map) throw new TypeError("emit needs a map function; enrich can return an array of records");
    this.entries.add(this.index, EMITTED, text, arrival.time);
  }
}

const withoutNulls = (list) => list.filter((item) => item !== null && item !== undefined);

/** `{time: record.ts}` on a record without `ts` is an error. Only an entry with no `time` gets the arrival time. */
function eventTime(entry) {
  if (!("time" in entry)) return arrival.time;
  // A number is always an epoch time here, even one that looks like a day, as a script may count from zero.
  const time = typeof entry.time === "string" ? timeInUsualFormat(entry.time) : readTime(entry.time);
  if (Number.isNaN(time)) {
    const given = typeof entry.time === "string" ? nativeStringify(entry.time.slice(0, 100)) : String(entry.time);
    throw new RejectError(`the time ${given} is unreadable; give a Date, ISO 8601 text or an epoch number`);
  }
  if (time > arrival.time + DAY) throw new RejectError(`the time ${isoText(time)} is over a day after its arrival`);
  return time;
}
