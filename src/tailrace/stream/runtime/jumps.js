// Keeps sudden jumps in event time out of a source's history. A burst from a fast clock looks like a gap in the log until
// the old time continues. Waiting only delays windows, while believing a wrong time would make good records late.

import { History, LENGTH } from "./history.js";

/** A fast clock is taken to write fewer records than this in a row. */
const LONG_RUN = 1000;
/** Many logs are stamped in whole seconds, so a step of one second is never a jump. */
const MIN_JUMP = 1000;
/** A record is live if it is stamped this close to its arrival. */
const LIVE_TOLERANCE = 60_000;
/** A backlog passes through the times that look live in less wall time than this. */
const MIN_LIVE_RUN = 1000;
/** How long a source must be idle after a jump before the watermark follows the jump. */
const IDLE_AFTER_JUMP = 600_000;

export class JumpFilter {
  /** The records since the jump, as `[time, arrival]`. */
  held = [];
  /** The greatest time that would continue the time before the jump. */
  limit = Infinity;

  constructor(history, lateness) {
    this.history = history;
    this.tolerance = Math.max(lateness, MIN_JUMP);
  }

  /** The history as it would be if the jump were believed. */
  get withJump() {
    const { history, held } = this;
    return held.length === 0 ? history : new History([...history.records, ...held.slice(-LENGTH)], history.reached);
  }

  /** The wall time from which an idle source follows the jump. */
  get idleAt() {
    return (this.held.at(-1)?.[1] ?? Infinity) + IDLE_AFTER_JUMP;
  }

  /** `time` is capped at `arrival`, and `stamped` is not. */
  add(time, arrival, stamped = -Infinity) {
    const { history, held, tolerance } = this;
    if (held.length === 0) {
      if (time - history.last > tolerance && history.isConfirmed) this.#judge(time, arrival, 0);
      else history.add(time, arrival);
    } else if (time > this.limit && time >= held[0][0] - tolerance) {
      held.push([time, arrival]);
      const isLive = Math.abs(stamped - arrival) <= LIVE_TOLERANCE && arrival - held[0][1] >= MIN_LIVE_RUN;
      if (isLive) history.addAll(held.splice(0));
      else if (held.length === LONG_RUN) this.#believe(held.splice(0));
    } else if (time >= history.reached - tolerance) {
      // The time went back, which cancels the jump. An older record does not, or a stopped clock would cancel them all.
      const burstDuration = Math.max(held.at(-1)[0] - held[0][0], 0);
      held.length = 0;
      this.#judge(time, arrival, burstDuration);
    }
  }

  #judge(time, arrival, elapsed) {
    this.limit = this.history.limitAt(arrival, this.tolerance) + elapsed;
    if (time > this.limit) this.held.push([time, arrival]);
    else this.history.add(time, arrival);
  }

  /** A run after a real gap may hold wrong times too, so only its median is believed, and the rest is judged anew. */
  #believe(run) {
    const median = Float64Array.from(run.map(([time]) => time)).sort()[LONG_RUN / 2];
    const index = run.findIndex(([time]) => time === median);
    this.history.add(...run[index]);
    for (const [time, arrival] of run.slice(index + 1)) this.add(time, arrival);
  }
}
