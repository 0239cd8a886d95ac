// The fast path's batches. Each has one column for each field that the script reads, and fields.py has proved that the
// script cannot tell these projected records from whole ones. fast_path.py chooses the kind of batch.

import { OriginalRecord } from "./batches.js";
import { jsonSuffix, nativeParse, parseExact } from "./json.js";
import { output } from "./output.js";

/** Stands for a missing field. It is half a surrogate pair, which no checked record contains. */
const MISSING = "\udead";

/** A batch whose records hold only the fields that the script reads, until the script adds its own. */
class ProjectedBatch {
  static currentRecord = null;
  isProjected = true;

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
    ProjectedBatch.currentRecord = record;
    return record;
  }

  addedSuffix(record) {
    const { names } = this;
    for (let i = 0; i < names.length; i++) record[names[i]] = undefined; // which JSON leaves out
    return jsonSuffix(record);
  }
}

/** On the fast path, `map` is passed the record itself as its JSON text, and `JSON.parse` returns it unchanged. */
export const isParsedAlready = (text) => text === ProjectedBatch.currentRecord && text !== null;

/**
 * Columns that Python projected. Python keeps the lines, and gets back for each a blank, a whole record or a suffix.
 */
export class ColumnBatch extends ProjectedBatch {
  original = new OriginalRecord();

  constructor(text, fields) {
    const [count, unprojected, ...columns] = parseExact(text);
    for (const column of columns) {
      for (let i = column.indexOf(MISSING); i >= 0; i = column.indexOf(MISSING, i + 1)) column[i] = undefined;
    }
    super(fields.reads, columns, count);
    this.unprojected = new Map(unprojected);
  }

  input(index) {
    return this.unprojected.size > 0 && this.unprojected.has(index)
      ? this.original.read(this.unprojected.get(index))
      : super.input(index);
  }

  textOf(record, index) {
    return this.unprojected.has(index) ? this.original.textOf(record) : this.addedSuffix(record);
  }

  drop() {
    output.records.add("");
  }
}

/**
 * Raw lines that all have the same flat fields in the same order. One regular expression checks each line and extracts
 * its values, so no JSON parser sees it. The output is whole records.
 */
export class UniformBatch extends ProjectedBatch {
  /** Returns null unless all lines have the same fields. */
  static of(text, fields) {
    const found = uniformColumns(text, fields);
    return found && new UniformBatch(text, fields, found);
  }

  constructor(text, fields, { starts, columns }) {
    super(fields.reads, columns, starts.length - 1);
    this.text = text;
    this.starts = starts;
  }

  textOf(record, index) {
    return this.text.slice(this.starts[index], this.starts[index + 1] - "}\n".length) + this.addedSuffix(record);
  }

  drop() {}
}

const PLAIN_TEXT = String.raw`[^"\\\0-\x1f]*`;
const STRING = String.raw`"${PLAIN_TEXT}(?:\\(?:["\\/bfnrt]|u(?![dD])[0-9a-fA-F]{4})${PLAIN_TEXT})*"`;
const SCALAR = String.raw`${STRING}|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null`;
/** Three groups: text with no escapes, a small whole number, or any other scalar. */
const CAPTURED = String.raw`(?:"(${PLAIN_TEXT})"|(0|[1-9]\d{0,14})(?=[,}])|(${SCALAR}))`;
const MAX_FIELDS = 200;

let cached = { layout: null, line: null };

/**
 * Returns each line's offset and a column for each field in `reads`, or null if a line's fields differ from the
 * first's.
 */
function uniformColumns(text, { reads, adds }) {
  const names = namesInFirstLine(text);
  if (names.length === 0 || names.length > MAX_FIELDS || adds.some((name) => names.includes(name))) return null;
  const present = names.filter((name) => reads.includes(name));
  const layout = names.join('"');
  if (layout !== cached.layout) cached = { layout, line: patternOf(names, present) };
  const { line } = cached;
  line.lastIndex = 0;
  const found = present.map(() => []);
  const starts = [0];
  for (let count = 0; line.lastIndex < text.length; starts[++count] = line.lastIndex) {
    const match = matchOrNull(line, text);
    if (!match) return null;
    for (let i = 0; i < found.length; i++) {
      const number = match[3 * i + 2];
      found[i][count] = match[3 * i + 1] ?? (number ? +number : parseExact(match[3 * i + 3]));
    }
  }
  return { starts, columns: reads.map((name) => found[present.indexOf(name)] ?? []) };
}

function matchOrNull(pattern, text) {
  try {
    return pattern.exec(text);
  } catch {
    return null; // millions of escapes in one string overflow the matcher's stack
  }
}

function namesInFirstLine(text) {
  try {
    const names = Object.keys(nativeParse(text.slice(0, text.indexOf("\n"))));
    return names.every((name) => /^[ !#-[\]-~]*$/.test(name)) ? names : [];
  } catch {
    return [];
  }
}

function patternOf(names, captured) {
  const fields = names.map(
    (name) => `"${RegExp.escape(name)}": ?${captured.includes(name) ? CAPTURED : `(?:${SCALAR})`}`,
  );
  return new RegExp(`\\{${fields.join(", ?")}\\}\\n`, "y");
}
