// What `map` gave for a batch, on its way to the worker that keeps the state.

import { nativeParse, nativeStringify } from "./json.js";
import { decode, encode } from "./values.js";

/** The key of an entry that stands for a call to `emit`. Its value is the emitted JSON. */
export const EMITTED = null;

/** Columns rather than objects, which would cost more than the work done on them. */
export class Entries {
  records = [];
  keys = [];
  values = [];
  times = [];

  get length() {
    return this.keys.length;
  }

  add(record, key, value, time) {
    this.records.push(record);
    this.keys.push(key);
    this.values.push(value);
    this.times.push(time);
  }

  truncate(length) {
    for (const column of [this.records, this.keys, this.values, this.times]) column.length = length;
  }

  pack() {
    return nativeStringify([this.records, this.keys, this.values, this.times].map(packColumn));
  }

  static unpack(text) {
    const entries = new Entries();
    const columns = nativeParse(text);
    [entries.records, entries.keys, entries.values, entries.times] = columns.map((column) =>
      Array.isArray(column) ? column.map(decode) : new Array(column.length).fill(decode(column.each)),
    );
    return entries;
  }
}

/** Most scripts give no value or no time, so a column that never varies is sent as its one value. */
function packColumn(column) {
  const isUniform = typeof column[0] !== "object" && column.every((value) => Object.is(value, column[0]));
  return isUniform ? { length: column.length, each: encode(column[0]) } : column.map((value) => encode(value));
}
