// `parse.time`: the stamps that logs carry, which `new Date` misreads or cannot read.

import { arrival, DAY, floorTo, fractionMs, offsetOf, readTime, wallTime } from "./calendar.js";

const MONTHS = "january february march april may june july august september october november december".split(" ");
const MONTH_NUMBERS = new Map(MONTHS.flatMap((name, i) => [name, name.slice(0, 3)].map((text) => [text, i + 1])));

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

/** Tried when the script names no format. None of them can be read in two ways. */
const USUAL_FORMATS = [
  "%d/%b/%Y:%T %z",
  "%b %d %T",
  "%F %T",
  "%FT%T",
  "%F %H:%M",
  "%FT%H:%M",
  "%Y%m%dT%H%M%S",
  "%F",
  "%Y/%m/%d %T",
  "%b %d %Y %T",
  "%d %b %Y %T",
  "%b %d, %Y %I:%M:%S %p",
  "%a %b %d %T %Y",
  "%a, %d %b %Y %T %z",
];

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

/** A Date, or null if the text does not fit. `zone` is for a stamp that names none: `+01:00` or `Europe/Zurich`. */
export function parseTime(text, format, zone) {
  const time = format ? timeIn(format, String(text), zone) : timeInUsualFormat(text, zone);
  return Number.isNaN(time) ? null : new Date(time);
}

/** NaN if it is in none. Eight digits are a day, since as an epoch number they would be one in the early 1970s. */
export function timeInUsualFormat(text, zone) {
  if (typeof text === "number")
    return text >= 1e7 && text < 1e8 ? timeIn("%Y%m%d", String(text), zone) : readTime(text);
  if (typeof text !== "string") return readTime(text);
  const time = zone ? Number.NaN : readTime(text);
  if (!Number.isNaN(time)) return time;
  const format = /^\d{8}$/.test(text) ? "%Y%m%d" : USUAL_FORMATS.find((usual) => patternOf(usual).test(text));
  return format ? timeIn(format, text, zone) : readTime(text);
}

function timeIn(format, text, givenZone) {
  const parts = patternOf(format).exec(text)?.groups;
  if (!parts) return Number.NaN;
  if (parts.epoch) return readTime(Number(parts.epoch));
  const { shortYear, monthName, day = 1, half, minute = 0, second = 0, zone = givenZone } = parts;
  const month = monthName ? (MONTH_NUMBERS.get(monthName.toLowerCase()) ?? 0) : Number(parts.month ?? 1);
  const hour = half ? (parts.hour % 12) + (half.toLowerCase() === "p" ? 12 : 0) : Number(parts.hour ?? 0);
  const inYear = (year) =>
    fromZone(wallTime(year, month, +day, hour, +minute, +second), zone) + fractionMs(parts.fraction ?? parts.decimals);

  if (parts.year) return inYear(+parts.year);
  if (shortYear) return inYear(+shortYear + (shortYear < 69 ? 2000 : 1900));
  // A day's grace, since a stamp from a zone east of UTC seems hours ahead. 29 February may lie eight years back.
  const latest = arrival.time + DAY;
  const thisYear = new Date(latest).getUTCFullYear();
  for (let year = thisYear; year >= thisYear - 8; year--) {
    const time = inYear(year);
    if (time <= latest) return time;
  }
  return Number.NaN;
}

const QUARTER_HOUR = 900_000;
const lastOffset = { zone: null, quarter: 0, offset: 0 };

function fromZone(wall, zone) {
  if (!zone || Number.isNaN(wall)) return wall;
  const quarter = floorTo(wall, QUARTER_HOUR); // clocks change only on these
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
