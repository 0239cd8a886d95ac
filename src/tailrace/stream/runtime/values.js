// The types that a state may hold, and how they are copied, compared and encoded without loss.

import { ArrayList, HashMap, HashSet } from "./aleph2/java.js";
import { kindOf } from "./errors.js";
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

/** Returns null for a plain object, and throws for a type that cannot be saved. */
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
export function sizeOf(value, depth = 0) {
  if (isPrimitive(value)) return 1;
  const container = containerOf(value, depth);
  let size = 1;
  if (container) for (const part of container.parts(value)) size += sizeOf(part, depth + 1);
  else for (const key in value) size += sizeOf(value[key], depth + 1);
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

// An object that a state refers to twice stays one object. These map the objects seen so far in the current state.
let copies = null;
let objectIds = null;

export function copy(value, depth = 0) {
  if (isPrimitive(value)) return value;
  const known = depth > 0 && copies?.get(value);
  if (known) return known;
  const container = containerOf(value, depth);
  if (depth === 0) copies = null;
  const duplicate = container
    ? container.build(mapParts(container.parts(value), copy, depth + 1))
    : mapFields(value, copy, depth + 1);
  if (depth === 0) return duplicate;
  copies ??= new Map();
  copies.set(value, duplicate);
  return duplicate;
}

/** Encodes a value as plain JSON. Each array starts with a type tag. Objects get their ids in post-order. */
export function encode(value, depth = 0) {
  if (typeof value === "number" && !Number.isFinite(value)) return ["number", String(value)];
  if (Object.is(value, -0)) return ["number", "-0"];
  if (typeof value === "bigint") return ["BigInt", String(value)];
  if (value === undefined) return ["undefined"];
  if (isPrimitive(value)) return value;
  if (depth === 0) objectIds = null;
  if (objectIds?.has(value)) return ["again", objectIds.get(value)];
  const container = containerOf(value, depth);
  const encoded = container
    ? [container.tag].concat(mapParts(container.parts(value), encode, depth + 1))
    : mapFields(value, encode, depth + 1);
  if (depth === 0) return encoded;
  objectIds ??= new Map();
  objectIds.set(value, objectIds.size);
  return encoded;
}

export const decode = (encoded) => (isPrimitive(encoded) ? encoded : decodeValue(encoded, []));

function decodeValue(encoded, objects) {
  if (isPrimitive(encoded)) return encoded;
  const [tag, text] = Array.isArray(encoded) ? encoded : [];
  if (tag === "number") return Number(text);
  if (tag === "BigInt") return BigInt(text);
  if (tag === "undefined") return undefined;
  if (tag === "again") return objects[text];
  objects.push(
    tag ? BY_TAG.get(tag).build(mapParts(encoded, decodeValue, objects, 1)) : mapFields(encoded, decodeValue, objects),
  );
  return objects.at(-1);
}

export function areEqual(a, b) {
  if (isPrimitive(a) || isPrimitive(b)) return Object.is(a, b);
  const container = containerOf(a, 0);
  if (container !== containerOf(b, 0)) return false;
  const [left, right] = [a, b].map((value) => container?.parts(value) ?? Object.entries(value));
  return left.length === right.length && left.every((part, i) => areEqual(part, right[i]));
}

/** Copies a string. V8 keeps a slice of 13 characters or more as a view, which would hold its whole batch in memory. */
export const detached = (value) =>
  typeof value === "string" && value.length >= 13 ? nativeParse(nativeStringify(value)) : value;

/** Classifies how mutable the value of a global is. parallelism.py lists the kinds. */
export function classify(value, depth = 0) {
  if (isPrimitive(value) || [HashMap, HashSet, ArrayList].includes(value)) return "constant";
  if (value instanceof RegExp) return value.sticky ? "opaque" : value.global ? "regexp" : "constant";
  if (typeof value === "function") return "function";
  if (readOnly.has(value)) return "constant";
  try {
    const parts = containerOf(value, depth)?.parts(value) ?? Object.values(value);
    const kinds = new Set(parts.map((part) => classify(part, depth + 1)));
    if (["opaque", "regexp", "function"].some((kind) => kinds.has(kind))) return "opaque";
    if (kinds.has("flat") || kinds.has("nested")) return "nested";
    return Object.isFrozen(value) && !(value instanceof Map || value instanceof Set) ? "constant" : "flat";
  } catch {
    return "opaque";
  }
}

/** The runtime's own objects that have methods but are immutable, such as lookup tables. */
export const readOnly = new Set();
