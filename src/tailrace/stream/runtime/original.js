// A record that `enrich` only adds fields to keeps its text, with every digit and every field in its place.
// The fast path knows from the script that this is all it does. Here the record itself has to show it.

import { endingWith, isUnsafe, nativeParse, recordText, withBigInts } from "./json.js";

const END = Symbol("end of an object");

/** The record in hand, as it was read. */
export class Original {
  #line = "";
  /** Its names and values, depth first. The list is used again for each record. */
  #outline = [];
  #length = 0;
  #place = 0;
  #isExact = true;

  read(line) {
    this.#line = line;
    const record = this.#outlined(nativeParse(line));
    return this.#isExact ? record : this.#outlined(withBigInts(record, line));
  }

  /** One line of JSON for what `enrich` made of the record. */
  textOf(enriched) {
    const added = this.#addedIn(enriched);
    if (!added) return recordText(enriched, "enrich");
    const start = this.#line.trimEnd().slice(0, -1);
    const ending = endingWith(added);
    return start + (this.#length === 0 && ending !== "}" ? ending.slice(1) : ending);
  }

  #outlined(record) {
    this.#length = 0;
    this.#isExact = true;
    this.#noteFields(record);
    return record;
  }

  #noteFields(object) {
    for (const name in object) {
      this.#outline[this.#length++] = name;
      this.#note(object[name]);
    }
  }

  #note(value) {
    this.#outline[this.#length++] = value;
    if (typeof value === "number" && isUnsafe(value)) this.#isExact = false;
    if (typeof value !== "object" || value === null) return;
    if (Array.isArray(value)) for (let i = 0; i < value.length; i++) this.#note(value[i]);
    else this.#noteFields(value);
    this.#outline[this.#length++] = END;
  }

  /** The fields that follow the original's own, or null if those are not all there as they were. */
  #addedIn(enriched) {
    if (typeof enriched !== "object" || Object.getPrototypeOf(enriched) !== Object.prototype) return null;
    const added = {};
    this.#place = 0;
    for (const name in enriched) {
      if (this.#place < this.#length) {
        if (this.#outline[this.#place++] !== name || !this.#isNext(enriched[name])) return null;
      } else {
        if (name === "toJSON" || name === "__proto__") return null;
        added[name] = enriched[name];
      }
    }
    return this.#place === this.#length ? added : null;
  }

  #isNext(value) {
    if (this.#outline[this.#place++] !== value) return false;
    if (typeof value !== "object" || value === null) return true;
    if (Array.isArray(value)) {
      for (let i = 0; i < value.length; i++) if (!this.#isNext(value[i])) return false;
    } else {
      for (const name in value) if (this.#outline[this.#place++] !== name || !this.#isNext(value[name])) return false;
    }
    return this.#outline[this.#place++] === END;
  }
}
