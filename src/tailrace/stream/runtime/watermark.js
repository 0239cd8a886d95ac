// The watermark: the event time up to which the input is taken to be complete. It is the minimum over the open sources,
// and history.js judges how far each source has got, from the records that jumps.js lets through.
//
// The watermark goes back in two cases. A source with too few records for a quorum follows the wall clock on trust, so
// a later record may correct it. And when the system clock is set back, what the wrong clock did is undone.

import { History, QUORUM } from "./history.js";
import { JumpFilter } from "./jumps.js";

/** The clocks of a cluster's machines differ a little, so a smaller step back is not a correction. */
const CLOCK_TOLERANCE = 60_000;

const greatest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
/** The event time that an idle source has reached at a wall time, and the reverse. */
const idleTimeAt = (history, wallTime) => history.estimate + Math.max(wallTime - history.lastArrival, 0);
const idleWallTimeOf = (history, time) => history.lastArrival + time - history.estimate;

export class Watermark {
  now = -Infinity;
  /** The greatest watermark of any single source. */
  latest = -Infinity;
  /** The greatest watermark that a quorum of records supports. */
  confirmed = -Infinity;
  /** The event time at which the input stops, if it ends now. */
  endTime = -Infinity;
  /** The latest wall time that has been seen. */
  wallTime = -Infinity;
  sources = new Map();
  /** The last records of the sources that have ended, so that many short sources make a quorum together. */
  ended = new History();
  /** Called with the new `now` after it went back, and with the wall time if the system clock was the cause. */
  onRollback = () => {};
  #source = null;
  #minOfOthers = Infinity;

  constructor(saved, lateness) {
    this.lateness = lateness;
    if (!saved) return;
    const { sources, ended, ...times } = saved.ended ? saved : fromFormatOne(saved);
    Object.assign(this, times, { ended: History.restore(ended) });
    for (const [name, source] of sources) {
      const { jumps } = this.#setSource(name, History.restore(source), source.watermark);
      Object.assign(jumps, source.jump);
    }
  }

  #setSource(name, history = new History(), watermark = history.reached) {
    const source = { history, watermark, jumps: new JumpFilter(history, this.lateness) };
    this.sources.set(name, source);
    return source;
  }

  save() {
    const { now, latest, confirmed, endTime, wallTime } = this;
    const sources = [...this.sources].map(([name, { history, watermark, jumps }]) => {
      const { held, limit } = jumps;
      return [name, { ...history.save(), watermark, ...(held.length > 0 && { jump: { held, limit } }) }];
    });
    return { now, latest, confirmed, endTime, wallTime, sources: new Map(sources), ended: this.ended.save() };
  }

  get #histories() {
    return [this.ended, ...this.sources.values().map((source) => source.jumps.withJump)];
  }

  /** The best estimate of the current event time, or -Infinity before the first record. It closes nothing. */
  get estimate() {
    return Math.max(this.latest, greatest(this.#histories.map((history) => history.end)));
  }

  /** Whether `now` rests on too few records, and so may still be rolled back. */
  get isProvisional() {
    return this.now > this.confirmed;
  }

  open(name) {
    if (!this.sources.has(name)) this.#setSource(name);
  }

  end(name) {
    const history = this.sources.get(name)?.jumps.withJump;
    if (!history) return;
    this.sources.delete(name);
    this.endTime = Math.max(this.endTime, history.end);
    this.ended.addAll(history.records);
    this.#note(this.ended, this.ended.reached);
    this.#advance();
  }

  /** Names the source of the records that `observe` is given next. */
  selectSource(name) {
    this.open(name);
    this.#source = this.sources.get(name);
    this.#minOfOthers = this.#minWatermark(this.#source);
  }

  observe(eventTime, arrival) {
    const source = this.#source;
    const { history } = source;
    const time = Math.min(eventTime, arrival);
    if (arrival > this.wallTime) this.wallTime = arrival;
    if (!history.isConfirmed) this.#correct(source, time);
    source.jumps.add(time, arrival, eventTime);
    if (history.reached <= source.watermark) return;
    this.#raise(source, history.reached);
    this.now = Math.max(this.now, Math.min(this.#minOfOthers, source.watermark));
  }

  /** Takes back an advance that was made on trust, if a record shows that it went too far. */
  #correct(source, time) {
    if (source.history.length === 0) source.watermark = -Infinity;
    const floor = time < source.watermark ? time : Math.max(time, this.confirmed);
    source.watermark = Math.min(source.watermark, time);
    this.latest = Math.max(this.confirmed, Math.min(this.latest, time));
    if (floor >= this.now) return;
    this.now = floor;
    this.onRollback(this.now);
  }

  #raise(source, time) {
    source.watermark = Math.max(source.watermark, time);
    this.#note(source.history, source.watermark);
  }

  #note(history, time) {
    this.latest = Math.max(this.latest, time);
    if (history.isConfirmed) this.confirmed = Math.max(this.confirmed, time);
  }

  /** Tells the watermark the system's time. If that has gone back, all that happened "later" is forgotten. */
  setClock(wallTime) {
    if (wallTime >= this.wallTime - CLOCK_TOLERANCE) {
      this.wallTime = Math.max(this.wallTime, wallTime);
      return;
    }
    this.wallTime = wallTime;
    this.ended = this.ended.until(wallTime);
    for (const [name, { history }] of this.sources) this.#setSource(name, history.until(wallTime));
    this.latest = this.confirmed = greatest(this.#histories.map((history) => history.reached));
    this.endTime = this.ended.end;
    this.now = Math.min(this.now, this.latest, this.#minWatermark());
    this.onRollback(this.now, wallTime);
  }

  /** Advances idle sources with the wall clock. */
  tick(quietUntil) {
    for (const [name, source] of this.sources) {
      const until = quietUntil.get(name);
      const { history, jumps } = source;
      if (until === undefined) continue;
      if (history.length === 0) source.watermark = until;
      else this.#raise(source, idleTimeAt(history, until));
      if (until >= jumps.idleAt) this.#raise(source, idleTimeAt(jumps.withJump, until));
    }
    this.#note(this.ended, this.ended.estimate);
    this.#advance();
  }

  /** The input has ended, but a later run may bring more. */
  pause() {
    for (const source of this.sources.values()) this.#raise(source, source.history.estimate);
    this.#note(this.ended, this.ended.estimate);
    this.endTime = this.ended.end;
    this.now = Math.max(this.now, Math.min(this.#minWatermark(), this.latest));
  }

  /** No more records will come from any source. */
  finish() {
    for (const name of [...this.sources.keys()]) this.end(name);
    this.now = this.latest = this.confirmed = Math.max(this.now, this.latest, this.endTime);
  }

  /** The wall time at which the watermark will reach an event time, if all sources stay idle. */
  wallTimeOf(time) {
    const sources = [...this.sources.values()].filter(({ history }) => history.length > 0);
    if (sources.length === 0) return Infinity;
    const afterJump = (jumps) => Math.max(jumps.idleAt, idleWallTimeOf(jumps.withJump, time));
    return greatest(sources.map(({ history, jumps }) => Math.min(idleWallTimeOf(history, time), afterJump(jumps))));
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

/** Checkpoint format 1 kept only each source's greatest time. A time that it trusted counts as a quorum of records. */
function fromFormatOne({ now, latest, confirmed, sources }) {
  const repeated = (count, time, arrival) => Array(count).fill([time, arrival]).flat();
  const old = [...sources.values()];
  const converted = [...sources].map(([name, { greatest: time, heardAt, isTrusted, suspects, reached }]) => {
    const records = time === null ? [] : repeated(isTrusted ? QUORUM : 1, time, heardAt);
    records.push(...suspects.flatMap((suspect) => [Math.min(suspect, heardAt), heardAt]));
    return [name, { records, reached: -Infinity, watermark: reached }];
  });
  return {
    now,
    latest,
    confirmed: Math.max(confirmed, greatest(old.filter((source) => source.isTrusted).map((source) => source.reached))),
    endTime: latest,
    wallTime: Math.max(now, greatest(old.map((source) => source.heardAt))),
    sources: converted,
    ended: { records: [], reached: confirmed },
  };
}
