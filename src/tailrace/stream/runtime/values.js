// What a state may hold, and how it is copied, saved and brought back as it went in.

import { kindOf } from "./errors.js";
import { ArrayList, HashMap, HashSet } from "./java.js";
import { nativeParse, nativeStringify } from "./json.js";

const MAX_STATE_DEPTH = 200;

const members = (Kind) => ({ parts: (value) => [...value], build: (parts) => new Kind(parts) });
const entries = (Kind) => ({
  parts(value) {
    const parts = [];
    for (const [key, member] of value) parts.push(key, member);
    return parts;
  },
  build(parts) {
    const value = new Kind();
    for (let i = 0; i < parts.length; i += 2) value.set(parts[i], parts[i + 1]);
    return value;
  },
});

/** Each container but the plain object, as a list of parts. The tags are stored in checkpoints. */
const CONTAINERS = [
  { tag: "array", prototype: Array.prototype, parts: (value) => value, build: (parts) => parts },
  { tag: "Set", prototype: Set.prototype, ...members(Set) },
  { tag: "Map", prototype: Map.prototype, ...entries(Map) },
  { tag: "Date", prototype: Date.prototype, parts: (date) => [+date], build: ([time]) => new Date(time) },
  { tag: "ArrayList", prototype: ArrayList.prototype, ...members(ArrayList) },
  { tag: "HashSet", prototype: HashSet.prototype, ...members(HashSet) },
  { tag: "HashMap", prototype: HashMap.prototype, ...entries(HashMap) },
  {
    tag: "dictionary",
    prototype: null,
    parts: (value) => [{ ...value }],
    build: ([fields]) => Object.setPrototypeOf(fields, null),
  },
];
const BY_PROTOTYPE = new Map(CONTAINERS.map((container) => [container.prototype, container]));
const BY_TAG = new Map(CONTAINERS.map((container) => [container.tag, container]));

export const isPrimitive = (value) =>
  typeof value === "object" ? value === null : typeof value !== "function" && typeof value !== "symbol";

/** Gives null for a plain object. */
function containerOf(value, depth) {
  if (depth > MAX_STATE_DEPTH) {
    throw new RangeError(`a state or mapValue refers to itself, or is over ${MAX_STATE_DEPTH} levels deep`);
  }
  const prototype = Object.getPrototypeOf(value);
  if (prototype === Object.prototype) return null;
  const container = BY_PROTOTYPE.get(prototype);
  if (container) return container;
  throw new TypeError(
    `a state or mapValue holds ${kindOf(value)}; only JSON values, BigInt, Date, Map and Set are kept`,
  );
}

/** How many values a state holds. Throws if any of them could not be saved. */
export function measure(value, depth = 0) {
  if (isPrimitive(value)) return 1;
  const container = containerOf(value, depth);
  let size = 1;
  if (container) for (const part of container.parts(value)) size += measure(part, depth + 1);
  else for (const key in value) size += measure(value[key], depth + 1);
  return size;
}

function mapFields(object, convert, argument) {
  const result = { ...object };
  for (const key in result) result[key] = convert(result[key], argument);
  return result;
}

function mapParts(parts, convert, argument, start = 0) {
  const result = [];
  for (let i = start; i < parts.length; i++) result.push(convert(parts[i], argument));
  return result;
}

// An object that a state holds in two places stays one object. These are the ones met so far inside the state in hand.
let copies = null;
let numbers = null;

export function copy(value, depth = 0) {
  if (isPrimitive(value)) return value;
  const known = depth > 0 && copies?.get(value);
  if (known) return known;
  const container = containerOf(value, depth);
  if (depth === 0) copies = null;
  const made = container
    ? container.build(mapParts(container.parts(value), copy, depth + 1))
    : mapFields(value, copy, depth + 1);
  if (depth === 0) return made;
  copies ??= new Map();
  copies.set(value, made);
  return made;
}

/** A form that JSON can hold. Each array in it starts with a tag. Objects are numbered as they are finished. */
export function encode(value, depth = 0) {
  if (typeof value === "number" && !Number.isFinite(value)) return ["number", String(value)];
  if (Object.is(value, -0)) return ["number", "-0"];
  if (typeof value === "bigint") return ["BigInt", String(value)];
  if (value === undefined) return ["undefined"];
  if (isPrimitive(value)) return value;
  if (depth === 0) numbers = null;
  if (numbers?.has(value)) return ["again", numbers.get(value)];
  const container = containerOf(value, depth);
  const encoded = container
    ? [container.tag].concat(mapParts(container.parts(value), encode, depth + 1))
    : mapFields(value, encode, depth + 1);
  if (depth === 0) return encoded;
  numbers ??= new Map();
  numbers.set(value, numbers.size);
  return encoded;
}

export const decode = (encoded) => (isPrimitive(encoded) ? encoded : decodeAmong(encoded, []));

function decodeAmong(encoded, finished) {
  if (isPrimitive(encoded)) return encoded;
  const [tag, text] = Array.isArray(encoded) ? encoded : [];
  if (tag === "number") return Number(text);
  if (tag === "BigInt") return BigInt(text);
  if (tag === "undefined") return undefined;
  if (tag === "again") return finished[text];
  finished.push(
    tag
      ? BY_TAG.get(tag).build(mapParts(encoded, decodeAmong, finished, 1))
      : mapFields(encoded, decodeAmong, finished),
  );
  return finished.at(-1);
}

export function areEqual(a, b) {
  if (isPrimitive(a) || isPrimitive(b)) return Object.is(a, b);
  const container = containerOf(a, 0);
  if (container !== containerOf(b, 0)) return false;
  const [ours, theirs] = [a, b].map((value) => container?.parts(value) ?? Object.entries(value));
  return ours.length === theirs.length && ours.every((part, i) => areEqual(part, theirs[i]));
}

/** V8 keeps a slice of 13 characters or more as a view, which would hold its whole batch in memory. */
export const detached = (value) =>
  typeof value === "string" && value.length >= 13 ? nativeParse(nativeStringify(value)) : value;

/** What a script could change about the value of one of its globals; sharing.py explains the answers. */
export function classify(value, depth = 0) {
  if (isPrimitive(value) || [HashMap, HashSet, ArrayList].includes(value)) return "constant";
  if (value instanceof RegExp) return value.sticky ? "opaque" : value.global ? "cursor" : "constant";
  if (typeof value === "function") return "function";
  if (readOnly.has(value)) return "constant";
  try {
    const parts = containerOf(value, depth)?.parts(value) ?? Object.values(value);
    const kinds = new Set(parts.map((part) => classify(part, depth + 1)));
    if (["opaque", "cursor", "function"].some((kind) => kinds.has(kind))) return "opaque";
    if (kinds.has("flat") || kinds.has("nested")) return "nested";
    return Object.isFrozen(value) && !(value instanceof Map || value instanceof Set) ? "constant" : "flat";
  } catch {
    return "opaque";
  }
}

/** Objects of Tailrace's that have methods but cannot be changed. */
export const readOnly = new Set();
