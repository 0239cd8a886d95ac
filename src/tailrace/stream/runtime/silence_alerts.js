// Alerts for keys that have had no record for `silence`.

import { isoText } from "./calendar.js";
import { Episodes, upgradedSilence } from "./episodes.js";
import { nativeStringify } from "./json.js";
import { IdleTimers } from "./timers.js";

const lastSeen = (time) => nativeStringify({ last_seen: isoText(time) });

export class SilenceAlerts {
  /** `now` is the restored watermark. */
  constructor({ silence, resolve }, streamName, ttl, now) {
    this.timers = new IdleTimers("heard", silence);
    this.episodes = new Episodes("silent", streamName, resolve);
    this.episodes.restore((state) => upgradedSilence(state, now));
    /** How long after its first alert `ttl` ends an episode. A `ttl` that is shorter than `silence` never does. */
    this.lifetime = ttl >= silence ? ttl - silence : Infinity;
  }

  /** The watermark at which `fireTimers` next has work to do. */
  get next() {
    return this.timers.next;
  }

  watches(key) {
    return this.timers.activeFrom(key) !== undefined || this.episodes.get(key) !== undefined;
  }

  /** The watermark ends a silence, not the record, because an earlier record of the key may still be on its way. */
  recordSeen(key, time) {
    if (this.timers.touch(key, time) && this.episodes.get(key)) this.timers.wakeAt(time, key);
  }

  /** The input stops at an event time that the watermark may not reach until the next run. */
  endInput(time) {
    for (const { key } of this.episodes.pane.sortedCells()) {
      const from = this.timers.activeFrom(key);
      if (from <= time) this.#end(key, from);
    }
  }

  fireTimers(now) {
    this.timers.expire(now, this.#start, this.#end);
  }

  /** `ttl` has forgotten a key. */
  forget(key, time) {
    if (this.episodes.get(key) && this.lifetime < Infinity) this.episodes.end(key, time, { reason: "expired" });
  }

  #start = (key, last) => {
    const { episodes, timers } = this;
    episodes.fire(key, episodes.add(key), last, last + timers.timeout, lastSeen(last));
  };

  #end = (key, time) => {
    const episode = this.episodes.get(key);
    if (!episode) return;
    const expiry = episode.firedAt + this.lifetime;
    if (expiry <= time) this.forget(key, expiry);
    else this.episodes.end(key, time, { details: lastSeen(time) });
  };
}
