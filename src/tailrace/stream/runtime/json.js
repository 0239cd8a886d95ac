// Lossless JSON: large integers keep their digits, and a value that JSON cannot hold is an error and never `null`.

import { kindOf } from "./errors.js";

export const nativeParse = JSON.parse;
export const nativeStringify = JSON.stringify;
const { rawJSON, isRawJSON } = JSON;

const MAX_RECORD_DEPTH = 200;
const MAX_RECORD_BYTES = 16 << 20;
const INTEGER = /^-?\d+$/;
/** Finds every number that may be beyond 2^53, and whatever looks like one inside a string. */
const LARGE_NUMBER = /(?:^|[:,[\s])(-?(?:\d{16}|[\d.]+[eE])[\d.eE+-]*)/g;

/** Like `JSON.parse`, but an integer beyond 2^53 becomes a BigInt. */
export function parseExact(text, reviver) {
  if (typeof reviver === "function") {
    return nativeParse(text, function (key, value, context) {
      return reviver.call(this, key, exactNumber(key, value, context), context);
    });
  }
  const value = nativeParse(text);
  return hasUnsafeNumber(value) ? restoreBigInts(value, String(text)) : value;
}

/** Replaces each number beyond 2^53 in a parsed value with the exact value from its JSON text. */
export function restoreBigInts(value, text) {
  const sourceTexts = new Map();
  LARGE_NUMBER.lastIndex = 0;
  for (let match = LARGE_NUMBER.exec(text); match; match = LARGE_NUMBER.exec(text)) {
    const number = Number(match[1]);
    if (!isUnsafe(number)) continue;
    if ((sourceTexts.get(number) ?? match[1]) !== match[1]) return nativeParse(text, exactNumber); // two texts round to one double: use the slow reviver
    sourceTexts.set(number, match[1]);
  }
  return withExactNumbers(value, sourceTexts);
}

function withExactNumbers(value, sourceTexts) {
  if (typeof value === "number") return exactNumber("", value, { source: sourceTexts.get(value) });
  if (typeof value !== "object" || value === null) return value;
  for (const key of Array.isArray(value) ? value.keys() : Object.keys(value)) {
    if (typeof value[key] !== "string") value[key] = withExactNumbers(value[key], sourceTexts);
  }
  return value;
}

export const isUnsafe = (number) => Math.abs(number) > Number.MAX_SAFE_INTEGER;

function hasUnsafeNumber(value) {
  if (typeof value === "number") return isUnsafe(value);
  if (typeof value !== "object" || value === null) return false;
  if (Array.isArray(value)) return value.some(hasUnsafeNumber);
  for (const key in value) {
    const member = value[key];
    if (typeof member !== "string" && hasUnsafeNumber(member)) return true;
  }
  return false;
}

function exactNumber(_key, value, { source }) {
  if (typeof value !== "number" || !isUnsafe(value) || source === undefined) return value;
  if (INTEGER.test(source)) return BigInt(source);
  return Number.isFinite(value) ? value : rawJSON(source); // 1e999 can be passed on, though not computed with
}

/** Like `JSON.stringify`, but it throws rather than write `null` for NaN, Infinity or an invalid Date. */
export function stringifyExact(value, replacer, indent) {
  const text = nativeStringify(value, replacer, indent);
  if (!replacer && text?.includes("null")) checkWritable(value, "", Infinity);
  return text;
}

function checkWritable(value, name, levelsLeft) {
  if (typeof value !== "object" || value instanceof Date) {
    if ((typeof value === "number" || value instanceof Date) && !Number.isFinite(+value)) {
      throw new RangeError(`${name === "" ? "a value" : `"${name}"`} is ${value}, which JSON cannot hold`);
    }
  } else if (value !== null && !isRawJSON(value)) {
    if (levelsLeft === 0) throw new RangeError(`the record is nested more than ${MAX_RECORD_DEPTH} levels deep`);
    const members = typeof value.toJSON === "function" ? value.toJSON() : value;
    if (typeof members !== "object") return;
    if (Array.isArray(members)) {
      for (const member of members) checkWritable(member, name, levelsLeft - 1);
    } else {
      for (const key in members) if (typeof members[key] !== "string") checkWritable(members[key], key, levelsLeft - 1);
    }
  }
}

/** Serialises a record as one line of JSON. `producer` names the script's function for error messages. */
export function recordText(record, producer) {
  const text = typeof record === "object" ? nativeStringify(record) : undefined;
  if (text?.[0] !== "{") throw new TypeError(`${producer} gave ${kindOf(record)}, but a record must be an object`);
  if (text.length > MAX_RECORD_BYTES) throw new RangeError("the record is over the limit of 16 MB");
  const isSafe = isFlatAndFinite(record) || (text.length <= 2 * MAX_RECORD_DEPTH && !text.includes("null"));
  if (!isSafe) checkWritable(record, "", MAX_RECORD_DEPTH);
  return text;
}

function isFlatAndFinite(record) {
  for (const name in record) {
    const value = record[name];
    if (typeof value === "number" ? !Number.isFinite(value) : typeof value === "object" && value !== null) return false;
  }
  return record.toJSON === undefined;
}

/** The text that replaces a record's closing brace, to append these fields. */
export function jsonSuffix(fields) {
  const text = recordText(fields, "enrich");
  return text.length > 2 ? `,${text.slice(1)}` : "}";
}

/** A record's text for `map`. Without this, the float 1e20 would be written as 21 digits and read back as a BigInt. */
export function withFloatsKept(record, text) {
  if (!/[:,[]-?\d{16}/.test(text)) return text;
  return nativeStringify(record, (_key, value) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? rawJSON(value.toExponential()) : value,
  );
}

/** `JSON.stringify` writes half a surrogate pair as an escape, which most readers of JSON refuse. */
export function withoutLoneSurrogates(json) {
  if (!json.includes("\\ud")) return json;
  const escapes = /\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)/gi;
  return json.replace(escapes, (sequence, lone) => (lone ? "\\ufffd" : sequence));
}

/** Adds `toJSON` methods. Without them, `JSON.stringify` throws on a BigInt and writes `{}` for the other types. */
export function installToJson() {
  const install = (kind, convert) => {
    const toJSON = function () {
      return convert(this);
    };
    Object.defineProperty(kind.prototype, "toJSON", { value: toJSON, writable: true, configurable: true });
  };
  install(BigInt, (integer) => rawJSON(String(integer)));
  install(Map, (entries) => Object.fromEntries(entries));
  install(Error, String);
  install(RegExp, String);
  install(Set, (members) => [...members]);
}
