// The shuffle between the two stages: the entries that `map` returned, and their partitioning into key groups.

import { RejectError } from "./errors.js";
import { nativeParse, nativeStringify } from "./json.js";
import { output, resultOrder } from "./output.js";
import { decode, encode } from "./values.js";

/** The key of an entry that stands for a call to `emit`. Its value is the emitted JSON. */
export const EMITTED = null;

/** Mapped entries, stored as columns: allocating an object for each would cost more than processing it. */
export class Entries {
  records = [];
  keys = [];
  values = [];
  times = [];

  get length() {
    return this.keys.length;
  }

  add(record, key, value, time) {
    const end = this.keys.length; // V8 inlines these stores, but not `push`
    this.records[end] = record;
    this.keys[end] = key;
    this.values[end] = value;
    this.times[end] = time;
  }

  truncate(length) {
    // For the few entries of one record, popping is many times faster than setting `length`.
    while (this.length > length) {
      this.records.pop();
      this.keys.pop();
      this.values.pop();
      this.times.pop();
    }
  }

  /** Most scripts return one entry per record, with no value or no time, so constant columns are written only once. */
  serialize() {
    const isOneEach = this.records.every((record, i) => record === i);
    const [keys, values, times] = [this.keys, this.values, this.times].map(encodeColumn);
    return nativeStringify({ length: this.length, records: isOneEach ? null : this.records, keys, values, times });
  }

  static deserialize(text) {
    const { length, records, keys, values, times } = nativeParse(text);
    return Object.assign(new Entries(), {
      records: records ?? new Array(length).fill(0).map((_, i) => i),
      keys: decodeColumn(keys, length),
      values: decodeColumn(values, length),
      times: decodeColumn(times, length),
    });
  }
}

const isPlainJson = (value) => typeof value === "string" || (Number.isFinite(value) && !Object.is(value, -0));

function encodeColumn(column) {
  const [first] = column;
  if (typeof first !== "object" && column.every((value) => Object.is(value, first))) return { each: encode(first) };
  return column.every(isPlainJson) ? { plain: column } : { encoded: column.map((value) => encode(value)) };
}

const decodeColumn = ({ each, plain, encoded }, length) =>
  plain ?? encoded?.map(decode) ?? new Array(length).fill(decode(each));

/**
 * Partitions keys among several kernels, which together produce exactly what one kernel would. Each group folds its own
 * keys, and is told the event time of every other record. So all groups have the same watermark, and agree on when a
 * window closes and which records are late.
 */
export class KeyGroups {
  constructor(count, operator) {
    this.count = count;
    this.operator = operator;
    output.labelOf = (key) =>
      `${nativeStringify([resultOrder.record, resultOrder.stage, resultOrder.time, resultOrder.part, key])}\t`;
  }

  /** Returns lines of JSON: the records' delta-encoded times, and then each group's entries. */
  split({ records, keys, values, times }) {
    const partitions = Array.from({ length: this.count }, () => new Entries());
    const { isTimed } = this.operator;
    const timeDeltas = [];
    for (let from = 0, to = 0, previous = 0; from < records.length; from = to) {
      let group = null;
      let time = -Infinity;
      for (; to < records.length && records[to] === records[from]; to++) {
        if (keys[to] === EMITTED) continue;
        if (group !== null && this.count > 1) throw new RejectError("a record has several keys; use --workers 1");
        group = hashOf(String(keys[to])) % this.count;
        time = Math.max(time, times[to]);
      }
      for (let i = from; i < to; i++) partitions[group ?? 0].add(records[i], keys[i], values[i], times[i]);
      if (!isTimed || group === null || this.count === 1) continue;
      while (timeDeltas.length < records[from]) timeDeltas.push(null);
      timeDeltas.push(time - previous);
      previous = time;
    }
    return [nativeStringify(timeDeltas), ...partitions.map((partition) => partition.serialize())].join("\n");
  }

  /** Takes two of the lines from `split`: the times, and this group's entries. */
  fold(text) {
    const { operator } = this;
    const [deltasText, entriesText] = text.split("\n");
    const timeDeltas = nativeParse(deltasText);
    let next = 0;
    let time = 0;
    const advanceTo = (own) => {
      for (const end = Math.min(own, timeDeltas.length); next < end; next++) {
        if (timeDeltas[next] === null) continue;
        time += timeDeltas[next];
        resultOrder.record = next;
        operator.observe(time);
        operator.windows?.openPanesFor(time);
      }
      if (next < timeDeltas.length) time += timeDeltas[next++] ?? 0;
      resultOrder.record = own;
    };
    operator.fold(Entries.deserialize(entriesText), advanceTo);
    advanceTo(timeDeltas.length);
    resultOrder.record = 0;
  }
}

/** FNV-1a, with its halves mixed. Saved state depends on it, so it must never change. */
function hashOf(text) {
  let hash = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return (hash ^ (hash >>> 16)) >>> 0;
}
