// The watermark: the event time up to which the input is taken to be complete. It is the minimum over the open sources.
//
// One wrong timestamp must not close windows early. So a source's first time counts only once a second record confirms
// it, and a jump of over an hour only once two more records do. An idle source may still advance the watermark on its
// first time alone. If the next record shows that time to be wrong, the watermark is rolled back.

import { HOUR } from "./calendar.js";

const RECORDS_TO_CONFIRM_A_JUMP = 2;

const newSource = () => ({
  /** The greatest accepted event time, or null, and the arrival time of the last accepted record. */
  maxTime: null,
  lastArrival: 0,
  /** Whether a second record has confirmed the first time. */
  isConfirmed: false,
  /** The watermark's `now` and `latest` from before it advanced on the unconfirmed first time, if it did. */
  rollbackTo: null,
  /** Times far ahead of `maxTime`, which await confirmation. */
  outliers: [],
  watermark: -Infinity,
});

/** A source's fields, and their keys in a checkpoint. */
const FIELDS = Object.keys(newSource());
const STORED_KEYS = ["greatest", "heardAt", "isTrusted", "unmoved", "suspects", "reached"];
const renamed = (sources, from, to) =>
  new Map([...sources].map(([name, source]) => [name, Object.fromEntries(to.map((key, i) => [key, source[from[i]]]))]));

/** The event time from which an idle source follows the wall clock. */
const idleStart = ({ maxTime, lastArrival, isConfirmed }) => (isConfirmed ? maxTime : Math.min(maxTime, lastArrival));

export class Watermark {
  now = -Infinity;
  /** The greatest watermark of any single source. */
  latest = -Infinity;
  /** The greatest confirmed time of the sources that have ended. */
  confirmed = -Infinity;
  sources = new Map();
  #source = null;
  #minOfOthers = Infinity;

  constructor(saved) {
    if (saved) Object.assign(this, saved, { sources: renamed(saved.sources, STORED_KEYS, FIELDS) });
  }

  save() {
    const { now, latest, confirmed, sources } = this;
    return { now, latest, confirmed, sources: renamed(sources, FIELDS, STORED_KEYS) };
  }

  /** The best estimate of the current event time: `latest`, or else an unconfirmed first time, or else -Infinity. */
  get estimate() {
    if (this.latest > -Infinity) return this.latest;
    return this.sources.values().reduce((time, source) => Math.max(time, source.maxTime ?? time), -Infinity);
  }

  /** Whether `now` depends on an unconfirmed first time alone, and so may still be rolled back. */
  get isProvisional() {
    const sources = [...this.sources.values()];
    const isSupported = sources.some((source) => source.isConfirmed && source.watermark >= this.now);
    return !isSupported && sources.some((source) => !source.isConfirmed && source.rollbackTo);
  }

  open(name) {
    if (!this.sources.has(name)) this.sources.set(name, newSource());
  }

  end(name) {
    const source = this.sources.get(name);
    if (!source) return;
    this.sources.delete(name);
    const maxTime = source.maxTime ?? -Infinity;
    this.confirmed = Math.max(this.confirmed, source.isConfirmed ? maxTime : Math.min(maxTime, this.latest));
    this.latest = Math.max(this.latest, maxTime);
    this.#advance();
  }

  /** Names the source of the records that `observe` is given next. */
  selectSource(name) {
    this.open(name);
    this.#source = this.sources.get(name);
    this.#minOfOthers = this.#minWatermark(this.#source);
  }

  observe(time, arrival) {
    const source = this.#source;
    if (source.maxTime === null) {
      Object.assign(source, { maxTime: time, lastArrival: arrival, watermark: -Infinity });
      return;
    }
    if (!source.isConfirmed && time < source.maxTime - HOUR) this.#replaceFirstTime(source, time);
    source.isConfirmed = true;
    if (time <= source.maxTime + Math.max(arrival - source.lastArrival, 0) + HOUR) {
      source.maxTime = Math.max(source.maxTime, time);
      source.lastArrival = arrival;
      if (source.outliers.length > 0) source.outliers = [];
    } else if (source.outliers.push(time) > RECORDS_TO_CONFIRM_A_JUMP) {
      const limit = Math.min(...source.outliers) + HOUR;
      source.maxTime = Math.max(...source.outliers.filter((outlier) => outlier <= limit));
      source.lastArrival = arrival;
      source.outliers = source.outliers.filter((outlier) => outlier > limit);
    }
    source.watermark = Math.max(source.watermark, source.maxTime);
    this.latest = Math.max(this.latest, source.watermark);
    this.now = Math.max(this.now, Math.min(this.#minOfOthers, source.watermark));
  }

  #replaceFirstTime(source, time) {
    Object.assign(source, { maxTime: time, watermark: -Infinity });
    if (!source.rollbackTo) return;
    this.now = source.rollbackTo.now;
    this.latest = Math.max(source.rollbackTo.latest, this.confirmed);
    for (const other of this.sources.values()) {
      if (other.isConfirmed) this.latest = Math.max(this.latest, other.watermark);
    }
  }

  /**
   * Advances idle sources with the wall clock. An unconfirmed source advances only when that fires the next timer,
   * because until then a second record may still show its first time to be wrong.
   */
  tick(quietUntil, nextTimer) {
    for (const [name, source] of this.sources) {
      const until = quietUntil.get(name);
      if (until === undefined) continue;
      if (source.maxTime === null) {
        source.watermark = until;
        continue;
      }
      const time = idleStart(source) + Math.max(until - source.lastArrival, 0);
      if (!source.isConfirmed && time < nextTimer) continue;
      if (!source.isConfirmed) source.rollbackTo ??= { now: this.now, latest: this.latest };
      source.watermark = Math.max(source.watermark, time);
      this.latest = Math.max(this.latest, source.watermark);
    }
    this.#advance();
  }

  /** The input has ended, but a later run may bring more. With no open source, advance to the confirmed time. */
  pause() {
    if (this.sources.size === 0) this.now = Math.max(this.now, this.confirmed);
  }

  /** No more records will come from any source. */
  finish() {
    for (const name of [...this.sources.keys()]) this.end(name);
    this.now = Math.max(this.now, this.latest);
  }

  /** The wall time at which the watermark will reach an event time, if all sources stay idle. */
  wallTimeOf(time) {
    const timed = [...this.sources.values()].filter((source) => source.maxTime !== null);
    const wallTimes = timed.map((source) => source.lastArrival + time - idleStart(source));
    return wallTimes.length > 0 ? wallTimes.reduce((a, b) => Math.max(a, b)) : Infinity;
  }

  #minWatermark(except) {
    let min = Infinity;
    for (const source of this.sources.values()) if (source !== except) min = Math.min(min, source.watermark);
    return min;
  }

  /** Capped at `latest`: an idle source with no records follows the wall clock, and the others may be years behind. */
  #advance() {
    if (this.sources.size > 0) this.now = Math.max(this.now, Math.min(this.#minWatermark(), this.latest));
  }
}
