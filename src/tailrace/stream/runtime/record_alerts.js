// Alerts without windows: when a key's episode fires, repeats and ends. docs/alerts.md has the rules.
//
// A verdict of `checkEmit` holds until the key's next one. Any other emission is an event, which keeps an episode going
// for a cooldown. A key's timer fires when the watermark or the key's own next record reaches it, whichever is first,
// so the alerts do not depend on how far the watermark lags.

import { Episodes, hasFired, upgradedEpisode } from "./episodes.js";
import { output, resultOrder } from "./output.js";
import { getPane, panes } from "./state.js";
import { TimerQueue } from "./timers.js";

const EPISODE_TIMES = ["activeAt", "sentAt", "falseAt", "eventAt"];

/**
 * An episode `holds` while the key's verdict is true. `falseAt` is when the verdict turned false, and `eventAt` is the
 * time of the latest event. `latest` has the details that a pending episode will fire with.
 */
export class RecordAlerts {
  #timers = new TimerQueue();
  /** The ids of episodes that ended as they began. The key's next episode may begin at the same time too. */
  #previousIds = getPane("previous");

  constructor(settings, streamName, hasCheckEmit) {
    const { cooldown, keepFiringFor, resolve } = settings;
    Object.assign(this, settings, { hasCheckEmit, episodes: new Episodes("firing", streamName, resolve) });
    this.afterEvent = Math.max(cooldown, keepFiringFor);
    this.afterFalse = resolve ? keepFiringFor : this.afterEvent;
    this.episodes.restore((saved, key) => this.#restored(upgradedEpisode(saved), key));
    for (const { key, state } of this.episodes.pane.cells.values()) this.#setTimer(key, state);
  }

  /** The watermark at which `fireTimers` next has work to do. */
  get next() {
    return this.#timers.next;
  }

  holds(key) {
    return this.episodes.get(key)?.holds ?? false;
  }

  get holdsForAnyKey() {
    return this.episodes.pane.cells.values().some(({ state }) => state.holds);
  }

  /** The keys whose verdict is true, in order. */
  holdingKeys() {
    return this.episodes.pane.sortedCells().flatMap(({ key, state }) => (state.holds ? [key] : []));
  }

  judgeTrue(key, details, time) {
    this.#raise(key, details, time, true);
  }

  addEvent(key, details, time) {
    this.#raise(key, details, time, false);
  }

  judgeFalse(key, time) {
    const episode = this.#settle(key, time);
    if (!episode || (!episode.holds && time >= episode.falseAt)) return;
    const before = this.#dueAt(episode);
    Object.assign(episode, { holds: false, falseAt: time });
    this.#save(key, episode, before, time);
  }

  /** `ttl` has forgotten a key. */
  forget(key, time) {
    this.judgeFalse(key, time);
    this.#previousIds.delete(key);
  }

  fireTimers(now) {
    while (this.next <= now) {
      const { time, key } = this.#timers.take();
      resultOrder.time = time;
      const episode = this.episodes.get(key);
      if (episode && this.#dueAt(episode) > time) this.#setTimer(key, episode);
      else this.#settle(key, time);
    }
  }

  /** The system clock has gone back, so times that it gave may be far ahead. */
  rewind(now) {
    for (const { key, state } of this.episodes.pane.cells.values()) {
      for (const name of EPISODE_TIMES) state[name] = Math.min(state[name], now);
      this.episodes.pane.set(key, state);
      this.#setTimer(key, state);
    }
  }

  /** Checkpoint format 1 has no verdicts. A verdict whose `checkEmit` an edit has removed turns false. */
  #restored(episode, key) {
    if (episode && episode.holds === undefined) {
      const eventAt = this.hasCheckEmit ? -Infinity : (panes.get("emitted")?.get(key)?.at(-1) ?? episode.sentAt);
      return { ...episode, holds: this.hasCheckEmit, falseAt: -Infinity, eventAt };
    }
    if (!episode?.holds || this.hasCheckEmit) return episode;
    return { ...episode, holds: false, falseAt: Math.max(episode.sentAt, episode.activeAt) };
  }

  #raise(key, details, time, holds) {
    const known = this.#settle(key, time);
    const before = known ? this.#dueAt(known) : Infinity;
    const episode =
      known ?? this.episodes.add(key, { activeAt: time, holds: false, falseAt: -Infinity, eventAt: -Infinity });
    if (holds) Object.assign(episode, { holds, falseAt: -Infinity });
    else episode.eventAt = Math.max(episode.eventAt, time);
    if (hasFired(episode)) {
      this.#repeat(key, episode, time, details);
    } else {
      Object.assign(episode, { activeAt: Math.min(episode.activeAt, time), latest: details });
      if (time - episode.activeAt >= this.for) this.#fire(key, episode, time);
    }
    this.#save(key, episode, before, -Infinity);
  }

  #fire(key, episode, time) {
    const { activeAt, latest } = episode;
    episode.latest = undefined;
    this.episodes.fire(key, episode, [activeAt, this.#previousIds.get(key) ?? 0], time, latest);
    this.#previousIds.delete(key);
  }

  /** The cooldown runs both ways from the last two alerts, so that a wrong clock can neither mute a key nor flood. */
  #repeat(key, episode, time, details) {
    const { sentAt, sentBefore = -Infinity } = episode;
    if (Math.min(Math.abs(time - sentAt), Math.abs(time - sentBefore)) < this.cooldown)
      return output.count("suppressed");
    episode.sentBefore = sentAt;
    this.episodes.send(key, episode, time, details);
  }

  /** When an episode fires or ends, if nothing else happens to its key. */
  #dueAt(episode) {
    const { holds, activeAt, falseAt, eventAt } = episode;
    if (holds) return hasFired(episode) ? Infinity : activeAt + this.for;
    return Math.max(falseAt + (hasFired(episode) ? this.afterFalse : 0), eventAt + this.afterEvent);
  }

  /** Fires a key's timer if it is due by a time. Returns the key's episode, if it still has one. */
  #settle(key, time) {
    const episode = this.episodes.get(key);
    const due = episode ? this.#dueAt(episode) : Infinity;
    if (due > time) return episode;
    if (episode.holds) {
      this.#fire(key, episode, due);
      return episode;
    }
    if (hasFired(episode) && due <= episode.activeAt) this.#previousIds.set(key, episode.id);
    this.episodes.end(key, due, { isQuiet: !this.hasCheckEmit && episode.falseAt === -Infinity });
    return undefined;
  }

  /** A timer that has become later is moved only when it is due. */
  #save(key, episode, dueBefore, time) {
    this.episodes.pane.set(key, episode);
    if (this.#settle(key, time) && this.#dueAt(episode) < dueBefore) this.#setTimer(key, episode);
  }

  #setTimer(key, episode) {
    const due = this.#dueAt(episode);
    if (due < Infinity) this.#timers.add(due, this.episodes.pane.cell(key).key);
  }
}
