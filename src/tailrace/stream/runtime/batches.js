// Batches whose records the script gets whole. narrowed.js has the other kinds.

import { recordText } from "./json.js";
import { Original } from "./original.js";

/** The reader neither skips such a line as blank nor takes it for JSON. */
const startsPlainly = (line) => line[0] > " " && line[0] !== "{" && line[0] !== "[";

/** The general path: JSON lines that the reader has checked. */
export class JsonBatch {
  isNarrow = false;
  original = new Original();

  constructor(text) {
    this.lines = text.split("\n");
    this.count = this.lines.length - 1;
  }

  input(index) {
    return this.lines[index];
  }

  parsed(line) {
    return this.original.read(line);
  }

  textOf(record) {
    return this.original.textOf(record);
  }

  drop() {}
}

/** Lines of plain text for `enrich`, which would otherwise be written as JSON only to be parsed again. */
export class TextBatch extends JsonBatch {
  /** Null unless each line is plainly a message. */
  static of(text) {
    const batch = new TextBatch(text);
    return !text.includes("\r") && batch.lines.every((line, i) => i === batch.count || startsPlainly(line))
      ? batch
      : null;
  }

  parsed(message) {
    return { message };
  }

  textOf(record) {
    return recordText(record, "enrich");
  }
}
