// Expires the keys that a stream had before `ttl` was set. Their last use is unknown, so they count as used at the
// next watermark. They share one timer, because a stream that needs `ttl` has no memory for a timer for each.

export class KeysBeforeTtl {
  /** `timers` has the keys that were used since. `next` is the saved time of expiry: null until it is known. */
  constructor(states, timers, next = states.cells.size > 0 ? null : Infinity) {
    Object.assign(this, { states, timers, next });
  }

  isDue(watermark) {
    if (this.next === null && watermark > -Infinity) this.next = watermark + this.timers.timeout;
    return this.next !== null && this.next <= watermark;
  }

  /** Calls `onIdle(key, last)` for each key that has had no record since. */
  expire(onIdle) {
    const last = this.next - this.timers.timeout;
    this.next = Infinity;
    for (const { key } of this.states.sortedCells()) if (!this.timers.sessions.cells.has(key)) onIdle(key, last);
  }
}
