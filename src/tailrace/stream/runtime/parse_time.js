// Parsing timestamps, for `parse.time`, event times and `time_field`. `new Date` misreads many of those that logs carry.

import FORMATS from "../../records/time_formats.json" with { type: "json" };
import { arrival, DAY, floorTo, fractionMs, HOUR, offsetOf, readTime, wallTime } from "./calendar.js";

const MONTH_NUMBERS = new Map(
  FORMATS.months.flatMap((name, i) => [name, name.slice(0, 3)].map((text) => [text, i + 1])),
);

const KNOWN_PATTERNS = Object.values(FORMATS.formats).map((format) => {
  const source = format.replace(/\{([a-z]+)\}/gi, (_, part) => FORMATS.parts[part]).replaceAll(" ", "(?:\\s+)");
  return new RegExp(`^\\s*${source}\\s*$`, "i");
});

const patterns = new Map();

const DIRECTIVE = new RegExp(FORMATS.directive, "g");
const FORMAT_TOKEN = new RegExp(`${FORMATS.directive}|(\\s+)|.`, "gs");

/** A format may name a part twice, as in `%c (%F)`. The first one counts. */
function patternOf(format) {
  if (!patterns.has(format)) {
    if (!format.includes("%")) throw new RangeError(`parse.time takes a format such as "%d/%b/%Y:%H:%M:%S %z"`);
    const spelledOut = format.replace(DIRECTIVE, (text, code) => FORMATS.aliases[code] ?? text);
    const source = spelledOut.replace(FORMAT_TOKEN, (text, code, spaces) => {
      if (code === undefined) return spaces ? "\\s+" : RegExp.escape(text);
      if (!(code in FORMATS.directives)) throw new RangeError(`parse.time does not know ${text}`);
      return FORMATS.directives[code];
    });
    const distinct = source.replace(/\(\?<\w+>/g, (group, at) => (source.indexOf(group) < at ? "(?:" : group));
    patterns.set(format, new RegExp(`^\\s*${distinct}\\s*$`, "i"));
  }
  return patterns.get(format);
}

/** A Date, or null if the text does not fit. `zone` applies if the text has none: `+01:00` or `Europe/Zurich`. */
export function parseTime(text, format, zone) {
  const time = format ? timeOf(patternOf(format).exec(String(text))?.groups, zone) : timeInUsualFormat(text, zone);
  return Number.isNaN(time) ? null : new Date(time);
}

/** The time of a value in any known format, or NaN. Eight digits are a day, and not epoch seconds in the early 1970s. */
export function timeInUsualFormat(value, zone) {
  if (typeof value === "number" && value >= 1e7 && value < 1e8) return timeInUsualFormat(String(value), zone);
  if (typeof value !== "string") return readTime(value);
  const time = zone ? Number.NaN : readTime(value);
  if (!Number.isNaN(time)) return time;
  for (const pattern of KNOWN_PATTERNS) {
    const parts = pattern.exec(value)?.groups;
    // In `2017-04-12-05:00`, what looks like an offset may be the time of day.
    if (parts) return !parts.hour && parts.offset ? Number.NaN : timeOf(parts, zone);
  }
  return readTime(value);
}

/** The time that a pattern's named groups spell, or NaN. collect/times.py does the same in Polars. */
function timeOf(parts, defaultZone) {
  if (!parts) return Number.NaN;
  const fraction = parts.fraction ?? parts.decimals;
  if (parts.epoch) return readTime(fraction ? Number(`${parts.epoch}.${fraction.slice(0, 3)}`) : BigInt(parts.epoch));
  const { century, shortYear, monthName, day = 1, half, minute = 0, second = 0, offset, zone } = parts;
  if (half && (parts.hour < 1 || parts.hour > 12)) return Number.NaN;
  const month = monthName ? (MONTH_NUMBERS.get(monthName.toLowerCase()) ?? 0) : Number(parts.month ?? 1);
  const hour = half ? (parts.hour % 12) + (half.toLowerCase() === "p" ? 12 : 0) : Number(parts.hour ?? 0);
  const inYear = (year) => {
    let wall = wallTime(year, month, +day, hour, +minute, +second);
    wall += fractionMs(fraction) + (parts.day || monthName || parts.month ? 0 : DAY * daysIntoYear(year, parts));
    if (offset) return wall - cachedOffsetOf(offset);
    return zone ? fromAbbreviation(wall, zone.toUpperCase(), defaultZone) : fromZone(wall, defaultZone);
  };

  if (parts.year) return inYear(+parts.year);
  if (shortYear) return inYear(+shortYear + (century ? century * 100 : shortYear < 69 ? 2000 : 1900));
  // A timestamp from a zone east of UTC seems hours ahead, so allow a day. 29 February may lie eight years back.
  const latest = arrival.time + DAY;
  const thisYear = new Date(latest).getUTCFullYear();
  for (let year = thisYear; year >= thisYear - 8; year--) {
    const time = inYear(year);
    if (time <= latest) return time;
  }
  return Number.NaN;
}

const WEEKDAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

/** How many days after 1 January a day of the year or a week date is. NaN if the year has no such day. */
function daysIntoYear(year, { dayOfYear, week, sundayWeek, mondayWeek, dayOfWeek, weekday }) {
  const newYear = new Date(Date.UTC(year, 0, 1)).getUTCDay();
  const inYear = (days) => (new Date(Date.UTC(year, 0, 1 + days)).getUTCFullYear() === year ? days : Number.NaN);
  const firstOf = (day) => (day + 7 - newYear) % 7;
  const sinceSunday = weekday ? WEEKDAYS.indexOf(weekday.toLowerCase()) : (dayOfWeek ?? (sundayWeek ? 0 : 1)) % 7;
  const sinceMonday = (sinceSunday + 6) % 7;
  // An ISO week belongs to the year of its Thursday.
  if (week) return inYear(firstOf(4) + 7 * (week - 1)) + sinceMonday - 3;
  if (sundayWeek) return inYear(firstOf(0) + 7 * (sundayWeek - 1) + sinceSunday);
  if (mondayWeek) return inYear(firstOf(1) + 7 * (mondayWeek - 1) + sinceMonday);
  return inYear((dayOfYear ?? 1) - 1);
}

/** An abbreviation such as CST has several meanings. `zone` settles it, if that zone has one of them that year. */
function fromAbbreviation(wall, abbreviation, zone) {
  if (offsetOf(abbreviation) === 0) return wall;
  if (!zone || Number.isNaN(wall)) return Number.NaN;
  const meanings = FORMATS.zoneAbbreviations[abbreviation]?.map((hours) => hours * HOUR) ?? [];
  for (const moment of [wall, wall + DAY, wall + 182 * DAY]) {
    const offset = moment - fromZone(moment, zone);
    if (meanings.includes(offset)) return wall - offset;
  }
  return Number.NaN;
}

const lastWritten = { zone: "Z", offset: 0 };

/** `offsetOf`, remembered: a log repeats one offset on every line. */
function cachedOffsetOf(zone) {
  if (zone !== lastWritten.zone) Object.assign(lastWritten, { zone, offset: offsetOf(zone) });
  return lastWritten.offset;
}

const QUARTER_HOUR = 900_000;
const lastOffset = { zone: null, quarter: 0, offset: 0 };

/** The time at which clocks in a zone show `wall`. */
function fromZone(wall, zone) {
  if (!zone || Number.isNaN(wall)) return wall;
  const quarter = floorTo(wall, QUARTER_HOUR); // clocks change only on a quarter of an hour
  if (zone !== lastOffset.zone || quarter !== lastOffset.quarter) {
    const offset = Number.isNaN(offsetOf(zone)) ? namedOffset(quarter, zone) : offsetOf(zone);
    Object.assign(lastOffset, { zone, quarter, offset });
  }
  return wall - lastOffset.offset;
}

const zoneClocks = new Map();

/** An hour that a change of clocks repeats or skips is read with the offset from before the change. */
function namedOffset(wall, timeZone) {
  if (!zoneClocks.has(timeZone)) {
    zoneClocks.set(timeZone, new Intl.DateTimeFormat("en", { timeZone, timeZoneName: "longOffset" }));
  }
  const offsetAt = (time) => offsetOf(/GMT[+-]?[\d:]{0,5}/.exec(zoneClocks.get(timeZone).format(time))[0]);
  const [before, after] = [offsetAt(wall - DAY), offsetAt(wall + DAY)];
  return [before, after].find((offset) => offsetAt(wall - offset) === offset) ?? before;
}
