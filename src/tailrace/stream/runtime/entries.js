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
    const end = this.keys.length; // V8 inlines these stores, but not `push`
    this.records[end] = record;
    this.keys[end] = key;
    this.values[end] = value;
    this.times[end] = time;
  }

  truncate(length) {
    // For the few that a record gives, popping is many times faster than setting `length`.
    while (this.length > length) {
      this.records.pop();
      this.keys.pop();
      this.values.pop();
      this.times.pop();
    }
  }

  /** Most scripts give one entry for each record, with no value or no time, so such columns are not spelled out. */
  pack() {
    const isOneEach = this.records.every((record, i) => record === i);
    const [keys, values, times] = [this.keys, this.values, this.times].map(packColumn);
    return nativeStringify({ length: this.length, records: isOneEach ? null : this.records, keys, values, times });
  }

  static unpack(text) {
    const { length, records, keys, values, times } = nativeParse(text);
    return Object.assign(new Entries(), {
      records: records ?? new Array(length).fill(0).map((_, i) => i),
      keys: unpackColumn(keys, length),
      values: unpackColumn(values, length),
      times: unpackColumn(times, length),
    });
  }
}

const isPlainJson = (value) => typeof value === "string" || (Number.isFinite(value) && !Object.is(value, -0));

function packColumn(column) {
  const [first] = column;
  if (typeof first !== "object" && column.every((value) => Object.is(value, first))) return { each: encode(first) };
  return column.every(isPlainJson) ? { plain: column } : { encoded: column.map((value) => encode(value)) };
}

const unpackColumn = ({ each, plain, encoded }, length) =>
  plain ?? encoded?.map(decode) ?? new Array(length).fill(decode(each));
