// Batches whose records reach the script whole. projection.js has the fast path's batches.

import { isUnsafe, jsonSuffix, nativeParse, recordText, restoreBigInts } from "./json.js";

/** Whether the record reader would take a line as a message, and not as a blank line or as JSON. */
const isPlainText = (line) => line[0] > " " && line[0] !== "{" && line[0] !== "[";

/** The general path: JSON lines that the reader has checked. */
export class JsonBatch {
  isProjected = false;
  original = new OriginalRecord();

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
  /** Returns null unless every line is plain text. */
  static of(text) {
    const batch = new TextBatch(text);
    return !text.includes("\r") && batch.lines.every((line, i) => i === batch.count || isPlainText(line))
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

const END = Symbol("end of an object");

/**
 * The current record as it was read. If `enrich` only adds fields, the record keeps its original text, with every digit
 * and the order of its fields. A snapshot taken before `enrich` shows whether anything else has changed.
 */
export class OriginalRecord {
  #line = "";
  /** The record's names and values, depth first. The array is reused for each record. */
  #snapshot = [];
  #length = 0;
  #cursor = 0;
  #isExact = true;

  read(line) {
    this.#line = line;
    const record = this.#takeSnapshot(nativeParse(line));
    return this.#isExact ? record : this.#takeSnapshot(restoreBigInts(record, line));
  }

  /** The enriched record as one line of JSON. */
  textOf(enriched) {
    const added = this.#addedFields(enriched);
    if (!added) return recordText(enriched, "enrich");
    const start = this.#line.trimEnd().slice(0, -1);
    const ending = jsonSuffix(added);
    return start + (this.#length === 0 && ending !== "}" ? ending.slice(1) : ending);
  }

  #takeSnapshot(record) {
    this.#length = 0;
    this.#isExact = true;
    this.#appendFields(record);
    return record;
  }

  #appendFields(object) {
    for (const name in object) {
      this.#snapshot[this.#length++] = name;
      this.#append(object[name]);
    }
  }

  #append(value) {
    this.#snapshot[this.#length++] = value;
    if (typeof value === "number" && isUnsafe(value)) this.#isExact = false;
    if (typeof value !== "object" || value === null) return;
    if (Array.isArray(value)) for (let i = 0; i < value.length; i++) this.#append(value[i]);
    else this.#appendFields(value);
    this.#snapshot[this.#length++] = END;
  }

  /** The fields that `enrich` appended, or null if it changed, moved or removed any original field. */
  #addedFields(enriched) {
    if (typeof enriched !== "object" || Object.getPrototypeOf(enriched) !== Object.prototype) return null;
    const added = {};
    this.#cursor = 0;
    for (const name in enriched) {
      if (this.#cursor < this.#length) {
        if (this.#snapshot[this.#cursor++] !== name || !this.#matchesNext(enriched[name])) return null;
      } else {
        if (name === "toJSON" || name === "__proto__") return null;
        added[name] = enriched[name];
      }
    }
    return this.#cursor === this.#length ? added : null;
  }

  #matchesNext(value) {
    if (this.#snapshot[this.#cursor++] !== value) return false;
    if (typeof value !== "object" || value === null) return true;
    if (Array.isArray(value)) {
      for (let i = 0; i < value.length; i++) if (!this.#matchesNext(value[i])) return false;
    } else {
      for (const name in value)
        if (this.#snapshot[this.#cursor++] !== name || !this.#matchesNext(value[name])) return false;
    }
    return this.#snapshot[this.#cursor++] === END;
  }
}
