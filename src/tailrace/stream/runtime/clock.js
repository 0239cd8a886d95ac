// The stream's time: the least time of the sources that have not ended. It goes back only if a source's first time,
// on which it had moved for want of another, turns out to be wrong.

import { HOUR } from "./calendar.js";

const RECORDS_TO_CONFIRM_A_JUMP = 2;

const newSource = () => ({
  /** The greatest time that it has given, or null, and the arrival of the last record that gave one. */
  greatest: null,
  heardAt: 0,
  /** Whether anything has borne out its first time. */
  isTrusted: false,
  /** Where the stream's time stood before it moved on that first time alone, if it has. */
  unmoved: null,
  /** Times far ahead of `greatest`, which wait to be confirmed. */
  suspects: [],
  /** How far it lets the stream's time go. */
  reached: -Infinity,
});

const lastTimeOf = ({ greatest, heardAt, isTrusted }) => (isTrusted ? greatest : Math.min(greatest, heardAt));

export class Clock {
  now = -Infinity;
  /** The furthest that any source has reached. */
  latest = -Infinity;
  /** The furthest that the sources which have ended bear out. */
  confirmed = -Infinity;
  sources = new Map();
  #source = null;
  #leastOfOthers = Infinity;

  /** `latest`, or failing that a first time that nothing has borne out. -Infinity if no source has given one. */
  get likeliest() {
    if (this.latest > -Infinity) return this.latest;
    return this.sources.values().reduce((time, source) => Math.max(time, source.greatest ?? time), -Infinity);
  }

  /** Whether `now` rests on a first time alone, with no other source to bear it out. */
  get isInDoubt() {
    const sources = [...this.sources.values()];
    const isBorneOut = sources.some((source) => source.isTrusted && source.reached >= this.now);
    return !isBorneOut && sources.some((source) => !source.isTrusted && source.unmoved);
  }

  open(name) {
    if (!this.sources.has(name)) this.sources.set(name, newSource());
  }

  end(name) {
    const source = this.sources.get(name);
    if (!source) return;
    this.sources.delete(name);
    const greatest = source.greatest ?? -Infinity;
    this.confirmed = Math.max(this.confirmed, source.isTrusted ? greatest : Math.min(greatest, this.latest));
    this.latest = Math.max(this.latest, greatest);
    this.#settle();
  }

  /** Say whose records `observe` will be given. */
  listenTo(name) {
    this.open(name);
    this.#source = this.sources.get(name);
    this.#leastOfOthers = this.#least(this.#source);
  }

  observe(time, arrival) {
    const source = this.#source;
    if (source.greatest === null) {
      Object.assign(source, { greatest: time, heardAt: arrival, reached: -Infinity });
      return;
    }
    if (!source.isTrusted && time < source.greatest - HOUR) this.#replaceFirstTime(source, time);
    source.isTrusted = true;
    if (time <= source.greatest + Math.max(arrival - source.heardAt, 0) + HOUR) {
      source.greatest = Math.max(source.greatest, time);
      source.heardAt = arrival;
      if (source.suspects.length > 0) source.suspects = [];
    } else if (source.suspects.push(time) > RECORDS_TO_CONFIRM_A_JUMP) {
      const limit = Math.min(...source.suspects) + HOUR;
      source.greatest = Math.max(...source.suspects.filter((suspect) => suspect <= limit));
      source.heardAt = arrival;
      source.suspects = source.suspects.filter((suspect) => suspect > limit);
    }
    source.reached = Math.max(source.reached, source.greatest);
    this.latest = Math.max(this.latest, source.reached);
    this.now = Math.max(this.now, Math.min(this.#leastOfOthers, source.reached));
  }

  #replaceFirstTime(source, time) {
    Object.assign(source, { greatest: time, reached: -Infinity });
    if (!source.unmoved) return;
    this.now = source.unmoved.now;
    this.latest = Math.max(source.unmoved.latest, this.confirmed);
    for (const other of this.sources.values()) if (other.isTrusted) this.latest = Math.max(this.latest, other.reached);
  }

  /**
   * Move the time of quiet sources on with the wall clock. A first time that nothing has borne out moves only when
   * that brings the next deadline, `due`: until then a second record may still show it to be wrong.
   */
  tick(quietUntil, due) {
    for (const [name, source] of this.sources) {
      const until = quietUntil.get(name);
      if (until === undefined) continue;
      if (source.greatest === null) {
        source.reached = until;
        continue;
      }
      const time = lastTimeOf(source) + Math.max(until - source.heardAt, 0);
      if (!source.isTrusted && time < due) continue;
      if (!source.isTrusted) source.unmoved ??= { now: this.now, latest: this.latest };
      source.reached = Math.max(source.reached, time);
      this.latest = Math.max(this.latest, source.reached);
    }
    this.#settle();
  }

  /** The input has run out for now. With no source left to hold it, time goes as far as is sure. */
  pause() {
    if (this.sources.size === 0) this.now = Math.max(this.now, this.confirmed);
  }

  /** No more records will come from any source. */
  finish() {
    for (const name of [...this.sources.keys()]) this.end(name);
    this.now = Math.max(this.now, this.latest);
  }

  /** The wall time at which `now` will reach a time, if all sources stay quiet. */
  wallTimeOf(time) {
    const timed = [...this.sources.values()].filter((source) => source.greatest !== null);
    const waits = timed.map((source) => source.heardAt + time - lastTimeOf(source));
    return waits.length > 0 ? waits.reduce((a, b) => Math.max(a, b)) : Infinity;
  }

  #least(except) {
    let least = Infinity;
    for (const source of this.sources.values()) if (source !== except) least = Math.min(least, source.reached);
    return least;
  }

  /** A source that has given no time follows the wall clock, but never leads: the others may be years behind it. */
  #settle() {
    if (this.sources.size > 0) this.now = Math.max(this.now, Math.min(this.#least(), this.latest));
  }

  save() {
    return { now: this.now, latest: this.latest, confirmed: this.confirmed, sources: this.sources };
  }
}
