// The fast path's records. A batch comes as a column for each field that the script reads, from narrowing.py or from
// shape.js, and fields.py has proved that the script cannot tell these records from whole ones.

import { endingWith, parseExact } from "./json.js";
import { Original } from "./original.js";
import { output } from "./output.js";
import { columnsByShape } from "./shape.js";

/** Half a surrogate pair, which no checked record holds. */
const MISSING = "\udead";

/** A batch whose records hold only the fields that the script reads, until the script adds its own. */
class NarrowBatch {
  static inHand = null;
  isNarrow = true;

  constructor(names, columns, count) {
    this.names = names;
    this.columns = columns;
    this.count = count;
    this.blank = Object.fromEntries(names.map((name) => [name, undefined]));
  }

  input(index) {
    const { names, columns } = this;
    const record = { ...this.blank };
    for (let i = 0; i < names.length; i++) record[names[i]] = columns[i][index];
    NarrowBatch.inHand = record;
    return record;
  }

  newEnding(record) {
    const { names } = this;
    for (let i = 0; i < names.length; i++) record[names[i]] = undefined; // which JSON leaves out
    return endingWith(record);
  }
}

/** `map` gets the record itself for its text, and `JSON.parse` gives it back. */
export const isParsedAlready = (text) => text === NarrowBatch.inHand && text !== null;

/** The host has the lines. It gets one answer for each: nothing, a whole record, or a new ending. */
export class ColumnBatch extends NarrowBatch {
  original = new Original();

  constructor(text, fields) {
    const [count, whole, ...columns] = parseExact(text);
    for (const column of columns) {
      for (let i = column.indexOf(MISSING); i >= 0; i = column.indexOf(MISSING, i + 1)) column[i] = undefined;
    }
    super(fields.reads, columns, count);
    this.whole = new Map(whole);
  }

  input(index) {
    return this.whole.size > 0 && this.whole.has(index)
      ? this.original.read(this.whole.get(index))
      : super.input(index);
  }

  textOf(record, index) {
    return this.whole.has(index) ? this.original.textOf(record) : this.newEnding(record);
  }

  drop() {
    output.records.add("");
  }
}

/** The lines are here, so the host gets whole records. */
export class ShapedBatch extends NarrowBatch {
  /** Null if the lines do not all have one shape. */
  static of(text, fields) {
    const found = columnsByShape(text, fields);
    return found && new ShapedBatch(text, fields, found);
  }

  constructor(text, fields, { starts, columns }) {
    super(fields.reads, columns, starts.length - 1);
    this.text = text;
    this.starts = starts;
  }

  textOf(record, index) {
    return this.text.slice(this.starts[index], this.starts[index + 1] - "}\n".length) + this.newEnding(record);
  }

  drop() {}
}
