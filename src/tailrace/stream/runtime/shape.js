// A shortcut to the fast path's columns, for a batch whose lines all have the same fields in the same order, none of
// them nested. One regular expression then checks each line and picks out its values, so no other parser need see it.

import { nativeParse, parseExact } from "./json.js";

const PLAIN_TEXT = String.raw`[^"\\\0-\x1f]*`;
const STRING = String.raw`"${PLAIN_TEXT}(?:\\(?:["\\/bfnrt]|u(?![dD])[0-9a-fA-F]{4})${PLAIN_TEXT})*"`;
const SCALAR = String.raw`${STRING}|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null`;
/** Three groups: text with no escapes, a small whole number, or any other scalar. */
const CAPTURED = String.raw`(?:"(${PLAIN_TEXT})"|(0|[1-9]\d{0,14})(?=[,}])|(${SCALAR}))`;
const MOST_FIELDS = 200;

let latest = { shape: null, line: null };

/** Where the lines start and end, and a column for each field in `reads`. Null if any line differs from the first. */
export function columnsByShape(text, { reads, adds }) {
  const names = namesInFirstLine(text);
  if (names.length === 0 || names.length > MOST_FIELDS || adds.some((name) => names.includes(name))) return null;
  const present = names.filter((name) => reads.includes(name));
  const shape = names.join('"');
  if (shape !== latest.shape) latest = { shape, line: patternOf(names, present) };
  const { line } = latest;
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
