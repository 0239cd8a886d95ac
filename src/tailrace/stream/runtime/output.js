// What one call gives back to the host.

import { arrival, DAY } from "./calendar.js";
import { causeOf } from "./errors.js";
import { nativeStringify, parseExact, withoutLoneSurrogates } from "./json.js";
import { timeInUsualFormat } from "./parse_time.js";

const LOG_LINES_PER_SECOND = 100;
const MAX_LOG_LINE = 4000;
const LINES_PER_PAGE = 20_000;

/** Lines of JSON and, if they are to be filed, their days as runs of `[day, count]`. */
class Lines {
  texts = [];
  days = [];

  add(text) {
    this.texts[this.texts.length] = text;
  }

  file(time) {
    const day = Math.floor(time / DAY);
    const run = this.days.at(-1);
    if (run?.[0] === day) run[1]++;
    else this.days.push([day, 1]);
  }
}

const joined = (texts) => withoutLoneSurrogates(texts.concat("").join("\n"));

function* pagesOf(texts) {
  for (let start = 0; start < texts.length; start += LINES_PER_PAGE) {
    yield joined(texts.slice(start, start + LINES_PER_PAGE));
  }
}

class Output {
  timeField = null;
  pages = null;
  /** Gives what stands before a key's result, for key groups. */
  labelOf = null;
  logBudget = { second: 0, left: 0 };

  constructor() {
    this.clear();
  }

  clear() {
    this.records = new Lines();
    this.results = new Lines();
    this.faults = [];
    this.keyFaults = [];
    this.log = [];
    this.counts = {};
    this.mapped = "";
  }

  /** Counts a record towards its day. */
  fileRecord(time) {
    if (Number.isNaN(time)) this.count("undated");
    this.records.file(Number.isNaN(time) ? arrival.time : time);
  }

  addResult(text, window, key) {
    const time = window?.start ?? this.timeOf(text);
    this.results.add(this.labelOf ? this.labelOf(key) + text : text);
    this.results.file(Number.isNaN(time) ? arrival.time : time);
  }

  /** The time to file a record or its JSON text under; NaN if it has none that can be read. */
  timeOf(recordOrText) {
    if (!this.timeField) return arrival.time;
    const record = typeof recordOrText === "string" ? parseExact(recordOrText) : recordOrText;
    const member = (object, name) => (object instanceof Map ? object.get(name) : object?.[name]);
    return timeInUsualFormat(member(record, this.timeField) ?? this.timeField.split(".").reduce(member, record));
  }

  reject(index, error) {
    this.faults.push([index, causeOf(error)]);
  }

  /** For an error that no record is to blame for, as in `checkEmit`. */
  rejectKey(key, details, error) {
    this.keyFaults.push([causeOf(error), nativeStringify({ key, ...details })]);
  }

  count(name) {
    this.counts[name] = (this.counts[name] ?? 0) + 1;
  }

  print(values) {
    const second = Math.floor(Date.now() / 1000);
    if (second !== this.logBudget.second) this.logBudget = { second, left: LOG_LINES_PER_SECOND };
    if (this.logBudget.left-- <= 0) return this.count("unlogged");
    this.log.push(values.map(shown).join(" ").slice(0, MAX_LOG_LINE).toWellFormed());
  }

  /**
   * A line of JSON, the results, a line of NUL, which JSON never holds, and the records; then NUL and what was mapped,
   * if anything. One string is the cheapest thing to take out of V8. It is copied several times on the way, so what may
   * be as large as the state is left for `nextPage`.
   */
  reply(outcome) {
    const { faults, keyFaults, log, counts, records, results, mapped } = this;
    const isPaged = results.texts.length > LINES_PER_PAGE;
    const header = {
      ...outcome,
      faults,
      keyFaults,
      log,
      counts,
      isPaged,
      recordDays: records.days,
      resultDays: results.days,
    };
    if (isPaged) this.pages = pagesOf(results.texts);
    this.clear();
    const lines = [nativeStringify(header)].concat(isPaged ? [] : results.texts, "\0", records.texts);
    return joined(lines) + (mapped && `\0${mapped}`);
  }

  /** Empty after the last one. */
  nextPage() {
    return this.pages.next().value ?? "";
  }
}

function shown(value) {
  try {
    return typeof value === "object" && !(value instanceof Error) ? nativeStringify(value) : String(value);
  } catch {
    return Object.prototype.toString.call(value);
  }
}

export const output = new Output();
