// Times as milliseconds since 1970, and the fast paths for reading them: ISO 8601 and epoch numbers.

import FORMATS from "../../records/time_formats.json" with { type: "json" };

export const HOUR = 3_600_000;
export const DAY = 24 * HOUR;

const YEAR_1 = -62_135_596_800_000;
const YEAR_10000 = 253_402_300_800_000;
const YEAR_2286 = 1e13;
const ISO =
  /^(\d{4})-(\d\d)-(\d\d)(?:[T ](\d\d):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?$/i;
const COMPACT_ISO = /^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(?:(\d\d)(?:[.,](\d+))?)?(Z|[+-]\d\d(?:\d\d)?)?$/i;
const EPOCH = /^\+?(?:\d{9,19}(?:\.\d*)?|[1-9](?:\.\d+)?e\+?(?:0?[89]|1[0-8]))$/i;
const NOT_EPOCH = new RegExp(FORMATS.notEpoch);
const OFFSET = /^(?:Z|UTC?|GMT)?(?:([+-])(\d\d):?(\d\d)?)?$/i;

/** When the current batch arrived. It stands in for "now", so that a replay gives what the first run gave. */
export const arrival = { time: Date.now() };

/** A Date, ISO 8601 text, or an epoch number from seconds to nanoseconds. NaN for anything else. */
export function readTime(value) {
  let time = Number.NaN;
  if (typeof value === "number" || typeof value === "bigint") time = fromEpoch(value);
  else if (typeof value === "string") time = fromText(value.trim());
  else if (value instanceof Date) time = value.getTime();
  return time >= YEAR_1 && time < YEAR_10000 ? time : Number.NaN;
}

/** Digits such as 201704121100 or 20170412110000 spell a date. As epoch numbers they would be in 1976 and 2609. */
function fromEpoch(count) {
  const time = epochMs(count);
  return time >= YEAR_2286 || (time < 2.1e11 && time > 1.9e11 && NOT_EPOCH.test(count)) ? Number.NaN : time;
}

/** The number's size tells its unit. */
function epochMs(count) {
  const size = count < 0 ? -count : count;
  if (size < 1e11) return Math.floor(Math.round(Number(count) * 1e6) / 1000); // 1.001 * 1000 falls short of 1001
  if (size < 1e14) return Math.floor(Number(count));
  const perMillisecond = size < 1e17 ? 1e3 : 1e6;
  return typeof count === "bigint" ? Number(count / BigInt(perMillisecond)) : Math.floor(count / perMillisecond);
}

function fromText(text) {
  const match = ISO.exec(text) ?? COMPACT_ISO.exec(text);
  if (!match) return EPOCH.test(text) ? fromEpoch(/[.e]/i.test(text) ? Number(text) : BigInt(text)) : Number.NaN;
  const [, year, month, day, hour = 0, minute = 0, second = 0, fraction, zone] = match;
  return wallTime(+year, +month, +day, +hour, +minute, +second) + fractionMs(fraction) - (zone ? offsetOf(zone) : 0);
}

/** A date and a time of day, taken as UTC. NaN if they do not exist, such as 30 February. */
export function wallTime(year, month, day, hour, minute, second) {
  if (year < 100 || month < 1 || month > 12 || day < 1 || hour > 23 || minute > 59 || second > 60) return Number.NaN;
  if (day > 28 && Date.UTC(year, month - 1, day) >= Date.UTC(year, month, 1)) return Number.NaN;
  return Date.UTC(year, month - 1, day, hour, minute, Math.min(second, 59)); // a leap second stays in its minute
}

export const fractionMs = (digits) => (digits ? Number(`${digits}00`.slice(0, 3)) : 0);

/** How far a zone such as `Z` or `+05:30` is ahead of UTC. NaN for a zone's name. */
export function offsetOf(zone) {
  const match = OFFSET.exec(zone);
  if (!match) return Number.NaN;
  const [, sign, hours = 0, minutes = 0] = match;
  return hours > 23 || minutes > 59 ? Number.NaN : (sign === "-" ? -60_000 : 60_000) * (hours * 60 + +minutes);
}

export const floorTo = (time, unit) => Math.floor(time / unit) * unit;
export const isoText = (time) => new Date(time).toISOString();
