// What a key may be, and the order in which keys are reported.

import { kindOf } from "./errors.js";

/** Gives `5` for `5n`, so that one integer is one key however it was made. */
export function checkedKey(key) {
  if (typeof key === "string" || typeof key === "boolean" || Number.isFinite(key)) return key;
  if (typeof key === "bigint") return Number.isSafeInteger(Number(key)) ? Number(key) : key;
  const advice = typeof key === "object" && key !== null ? ". Join its parts into one text" : "";
  throw new TypeError(`mapKey is ${typeof key === "number" ? key : kindOf(key)}; it must be text or a number${advice}`);
}

const RANKS = { boolean: 0, number: 1, bigint: 1, string: 2 };

export function compareKeys(a, b) {
  const byRank = typeof a === typeof b ? 0 : RANKS[typeof a] - RANKS[typeof b];
  return byRank || (a < b ? -1 : a > b ? 1 : 0);
}
