// `parse.keyValues`: logfmt as Go writes it, and the pairs that other programs put into a sentence.

import { unescaped } from "./escapes.js";

const QUOTED = String.raw`"([^"\\]*(?:\\.[^"\\]*)*)"`;
const KEY = String.raw`[^\s=,;"()[\]{}]+(?:\[[^\s=[\]]*\][^\s=,;"()[\]{}]*)*`;
/** A bare value ends at whitespace, or where a comma or semicolon is followed by the next key. */
const BARE = String.raw`[^\s=,;]*(?:[,;](?!${KEY}=)[^\s=,;]*)*(?:=\S*)?`;
const PAIR = new RegExp(
  String.raw`(?<![^\s,;([{])(?:(${KEY})|${QUOTED})=(?:${QUOTED}|'([^']*)'(?!\w)|(".*)|(${BARE}))`,
  "gs",
);
const SEPARATOR = /[,;]$/;
const OPENERS = { ")": "(", "]": "[", "}": "{" };

/** Values stay text, so that `007` keeps its zeros. A value whose closing quote was cut off is null. */
export function parseKeyValues(line) {
  const text = String(line);
  if (!text.includes("=")) return {};
  const matches = [...text.matchAll(PAIR)];
  const gaps = matches.map(({ index }, i) => text.slice(i && matches[i - 1].index + matches[i - 1][0].length, index));
  // Go does not quote a value that ends in a comma. So in pure logfmt, commas separate pairs only if every pair has one.
  const hasSeparators = gaps.some((gap) => gap.trim()) || matches.slice(0, -1).every(([pair]) => SEPARATOR.test(pair));

  let openBrackets = "";
  const pairs = matches.map(([, key, quotedKey, quoted, singleQuoted, cutOff, bare], i) => {
    openBrackets = stillOpen(openBrackets, gaps[i]);
    let value = cutOff ? null : quoted === undefined ? singleQuoted : unescaped(quoted);
    if (bare !== undefined) {
      value = withoutClosers(hasSeparators ? bare.replace(SEPARATOR, "") : bare, openBrackets);
      openBrackets = stillOpen(openBrackets, bare.slice(value.length));
    }
    return [key ?? unescaped(quotedKey), value];
  });
  return Object.fromEntries(pairs);
}

/** The opening brackets that are still open after some more text. */
function stillOpen(brackets, text) {
  let open = brackets;
  for (const [bracket] of text === " " ? [] : text.matchAll(/[()[\]{}]/g)) {
    if (!(bracket in OPENERS)) open += bracket;
    else if (open.endsWith(OPENERS[bracket])) open = open.slice(0, -1);
  }
  return open;
}

/** Ends a value at a bracket that was opened before its key, as in `(uid=0)`. */
function withoutClosers(value, openBrackets) {
  let depth = 0;
  for (let i = 0; openBrackets && i < value.length; i++) {
    if (value[i] === openBrackets.at(-1)) depth++;
    else if (OPENERS[value[i]] === openBrackets.at(-1) && depth-- === 0) return value.slice(0, i);
  }
  return value;
}
