// Parsing timestamps, for `parse.time`, event times and `time_field`. `new Date` misreads many of those that logs carry.

import FORMATS from "../../records/time_formats.json" with { type: "json" };
import { arrival, DAY, floorTo, fractionMs, offsetOf, readTime, wallTime } from "./calendar.js";

const MONTH_NUMBERS = new Map(
  FORMATS.months.flatMap((name, i) => [name, name.slice(0, 3)].map((text) => [text, i + 1])),
);

const DIRECTIVES = {
  Y: "(?<year>\\d{4})",
  y: "(?<shortYear>\\d\\d)",
  m: "(?<month>\\d\\d?)",
  b: "(?<monthName>[a-z]+)",
  B: "(?<monthName>[a-z]+)",
  d: " ?(?<day>\\d\\d?)",
  e: " ?(?<day>\\d\\d?)",
  a: "[a-z]+",
  A: "[a-z]+",
  H: "(?<hour>\\d\\d?)",
  I: "(?<hour>0?[1-9]|1[0-2])",
  p: "(?<half>[ap])m",
  M: "(?<minute>\\d\\d?)",
  S: "(?<second>\\d\\d?)(?:[.,](?<decimals>\\d+))??",
  f: "(?<fraction>\\d+)",
  z: "(?<zone>Z|UTC?|GMT|[+-]\\d\\d(?::?\\d\\d)?)",
  Z: "(?<zone>Z|UTC?|GMT|[+-]\\d\\d(?::?\\d\\d)?)",
  s: "(?<epoch>\\d+(?:\\.\\d+)?)",
  "%": "%",
};

const KNOWN_PATTERNS = Object.values(FORMATS.formats).map((format) => {
  const source = format.replace(/\{([a-z]+)\}/gi, (_, part) => FORMATS.parts[part]).replaceAll(" ", "(?:\\s+)");
  return new RegExp(`^\\s*${source}\\s*$`, "i");
});

const patterns = new Map();

function patternOf(format) {
  if (!patterns.has(format)) {
    const spelledOut = format.replace(/%./g, (code) => ({ "%F": "%Y-%m-%d", "%T": "%H:%M:%S" })[code] ?? code);
    const source = spelledOut.replace(/%(.)|(\s+)|./g, (text, directive, spaces) => {
      if (directive && !DIRECTIVES[directive]) throw new RangeError(`parse.time does not know ${text}`);
      return directive ? DIRECTIVES[directive] : spaces ? "\\s+" : RegExp.escape(text);
    });
    if (!format.includes("%")) throw new RangeError(`parse.time takes a format such as "%d/%b/%Y:%H:%M:%S %z"`);
    patterns.set(format, new RegExp(`^\\s*${source}\\s*$`, "i"));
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
    if (parts) return !parts.hour && /\d/.test(parts.zone) ? Number.NaN : timeOf(parts, zone);
  }
  return readTime(value);
}

/** The time that a pattern's named groups spell, or NaN. */
function timeOf(parts, defaultZone) {
  if (!parts) return Number.NaN;
  if (parts.epoch) return readTime(Number(parts.epoch));
  const { shortYear, monthName, day = 1, half, minute = 0, second = 0, zone } = parts;
  if (half && (parts.hour < 1 || parts.hour > 12)) return Number.NaN;
  const month = monthName ? (MONTH_NUMBERS.get(monthName.toLowerCase()) ?? 0) : Number(parts.month ?? 1);
  const hour = half ? (parts.hour % 12) + (half.toLowerCase() === "p" ? 12 : 0) : Number(parts.hour ?? 0);
  const inYear = (year) => {
    let wall = wallTime(year, month, +day, hour, +minute, +second) + fractionMs(parts.fraction ?? parts.decimals);
    if (parts.week) wall += DAY * daysIntoYear(year, +parts.week, +(parts.dayOfWeek ?? 1));
    return zone ? wall - cachedOffsetOf(zone) : fromZone(wall, defaultZone);
  };

  if (parts.year) return inYear(+parts.year);
  if (shortYear) return inYear(+shortYear + (shortYear < 69 ? 2000 : 1900));
  // A timestamp from a zone east of UTC seems hours ahead, so allow a day. 29 February may lie eight years back.
  const latest = arrival.time + DAY;
  const thisYear = new Date(latest).getUTCFullYear();
  for (let year = thisYear; year >= thisYear - 8; year--) {
    const time = inYear(year);
    if (time <= latest) return time;
  }
  return Number.NaN;
}

/** How many days after 1 January an ISO week date is. A week belongs to the year of its Thursday. */
function daysIntoYear(year, week, dayOfWeek) {
  const thursday = ((11 - new Date(Date.UTC(year, 0, 1)).getUTCDay()) % 7) + 7 * (week - 1);
  return new Date(Date.UTC(year, 0, 1 + thursday)).getUTCFullYear() === year ? thursday + dayOfWeek - 4 : Number.NaN;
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
