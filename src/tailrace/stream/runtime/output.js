// Collects the records, results, errors and log lines of one call, and serialises them for kernel.py.

import { arrival, DAY } from "./calendar.js";
import { describeError } from "./errors.js";
import { nativeStringify, parseExact, withoutLoneSurrogates } from "./json.js";
import { timeInUsualFormat } from "./parse_time.js";

const LOG_LINES_PER_SECOND = 100;
const MAX_LOG_LINE = 4000;
const LINES_PER_PAGE = 20_000;

/** Lines of JSON, with their days run-length encoded as `[day, count]`. */
class Lines {
  texts = [];
  days = [];

  add(text) {
    this.texts[this.texts.length] = text;
  }

  addDay(time) {
    const day = Math.floor(time / DAY);
    const run = this.days.at(-1);
    if (run?.[0] === day) run[1]++;
    else this.days.push([day, 1]);
  }
}

const joinLines = (texts) => withoutLoneSurrogates(texts.concat("").join("\n"));

function* pagesOf(texts) {
  for (let start = 0; start < texts.length; start += LINES_PER_PAGE) {
    yield joinLines(texts.slice(start, start + LINES_PER_PAGE));
  }
}

class Output {
  timeField = null;
  pages = null;
  /** Whether the caller keeps a table of alert episodes, as a bucket does. */
  tracksEpisodes = false;
  /** With key groups: returns the sort label that is written before a key's result. */
  labelOf = null;
  logBudget = { second: 0, remaining: 0 };

  constructor() {
    this.clear();
  }

  clear() {
    this.records = new Lines();
    this.results = new Lines();
    this.faults = [];
    this.keyFaults = [];
    this.passedChecks = 0;
    this.episodes = [];
    this.log = [];
    this.counts = {};
    this.mapped = "";
  }

  /** Assigns the next record to a day: that of its time, or that of its arrival if the time is NaN. */
  addRecordDay(time) {
    if (Number.isNaN(time)) this.count("undated");
    this.records.addDay(Number.isNaN(time) ? arrival.time : time);
  }

  addResult(text, window, key) {
    const time = window?.start ?? this.timeOf(text);
    this.results.add(this.labelOf ? this.labelOf(key) + text : text);
    this.results.addDay(Number.isNaN(time) ? arrival.time : time);
  }

  /** The fields are those of `EpisodeChange` in records/episodes.py. */
  addEpisodeChange(id, status, key, time, details, reason = null) {
    if (!this.tracksEpisodes) return;
    const [keyJson, detailsJson] = [nativeStringify(key), details].map(withoutLoneSurrogates);
    this.episodes.push([id, status, keyJson, Math.trunc(time), detailsJson, reason]);
  }

  /** The time that decides the day of a record or its JSON text, or NaN if that time cannot be read. */
  timeOf(recordOrText) {
    if (!this.timeField) return arrival.time;
    const record = typeof recordOrText === "string" ? parseExact(recordOrText) : recordOrText;
    return timeInUsualFormat(fieldAt(record, this.timeField));
  }

  reject(index, error) {
    this.faults.push([index, describeError(error)]);
  }

  /** Rejects a key, for an error that no single record caused, as in `checkEmit`. */
  rejectKey(key, details, error) {
    this.keyFaults.push([describeError(error), nativeStringify({ key, ...details })]);
  }

  count(name) {
    this.counts[name] = (this.counts[name] ?? 0) + 1;
  }

  print(values) {
    const second = Math.floor(Date.now() / 1000);
    if (second !== this.logBudget.second) this.logBudget = { second, remaining: LOG_LINES_PER_SECOND };
    if (this.logBudget.remaining-- <= 0) return this.count("unlogged");
    this.log.push(values.map(printable).join(" ").slice(0, MAX_LOG_LINE).toWellFormed());
  }

  /**
   * The reply is one string, the cheapest thing to take out of V8: a JSON header line, the results, a line of NUL
   * (which JSON never contains), the records, and then NUL and any mapped entries. The string is copied several times,
   * so output that may be as large as the state is fetched through `nextPage`.
   */
  reply(outcome) {
    const { faults, keyFaults, passedChecks, episodes, log, counts, records, results, mapped } = this;
    const isPaged = results.texts.length > LINES_PER_PAGE;
    const days = { recordDays: records.days, resultDays: results.days };
    const header = { ...outcome, ...days, faults, keyFaults, passedChecks, episodes, log, counts, isPaged };
    if (isPaged) this.pages = pagesOf(results.texts);
    this.clear();
    const lines = [nativeStringify(header)].concat(isPaged ? [] : results.texts, "\0", records.texts);
    return joinLines(lines) + (mapped && `\0${mapped}`);
  }

  /** Returns an empty string after the last page. */
  nextPage() {
    return this.pages.next().value ?? "";
  }
}

const member = (object, name) => (object instanceof Map ? object.get(name) : object?.[name]);

/** The value at a dotted path, in which any key may have dots of its own. */
function fieldAt(object, path) {
  let value = member(object, path) ?? null;
  for (let dot = path.indexOf("."); value === null && dot > 0; dot = path.indexOf(".", dot + 1)) {
    const outer = member(object, path.slice(0, dot));
    if (outer) value = fieldAt(outer, path.slice(dot + 1));
  }
  return value;
}

function printable(value) {
  try {
    return typeof value === "object" && !(value instanceof Error) ? nativeStringify(value) : String(value);
  } catch {
    return Object.prototype.toString.call(value);
  }
}

export const output = new Output();

/** The stages of handling one record or tick, in order. Within a stage, results sort by time, part and key. */
export const STAGES = { orphans: 0, closing: 1, timers: 2, record: 3, tick: 4 };

/** The current position in one call's results. It labels each result, so that key groups can be merged in order. */
export const resultOrder = {
  record: 0,
  stage: 0,
  time: 0,
  part: 0,

  moveTo(stage, time = 0, part = 0) {
    this.stage = stage;
    this.time = time;
    this.part = part;
  },
};
