// Alerts with windows: when a key's episode fires, repeats and ends. `for` and `keep_firing_for` mean what they do in
// Prometheus, and docs/alerts.md has the rules. They use only event times and the order of the records, so that the
// alerts do not depend on when ticks fall or on how far the watermark lags.

import { floorTo } from "./calendar.js";
import { Episodes, hasFired, upgradedEpisode } from "./episodes.js";
import { output } from "./output.js";
import { compareKeys, getPane } from "./state.js";
import { TimerQueue } from "./timers.js";

const ceilTo = (time, unit) => -floorTo(-time, unit);

/**
 * Judges each key once for each window, when the window closes. An episode's `round` is the end of its last true window.
 *
 * A hit is an emission from a window that is still open. With `early`, a hit may send an episode's first alert.
 */
export class WindowAlerts {
  /** Each key's hits as `{end, time, details}`, at most one for each window, in the order of their records. */
  #hits = getPane("hits");
  #hitsByEnd = new TimerQueue();
  #earlyTimers = new TimerQueue();
  #endTimers = new TimerQueue();

  constructor(settings, streamName, windows) {
    const { cooldown, keepFiringFor, resolve } = settings;
    Object.assign(this, settings, { windows, episodes: new Episodes("firing", streamName, resolve) });
    const { slide } = windows;
    /** How long a firing episode outlasts its last true window. */
    this.linger = Math.max(slide + ceilTo(keepFiringFor, slide), resolve ? 0 : ceilTo(cooldown, slide));
    this.episodes.restore(upgradedEpisode);
    for (const { key, state } of this.episodes.pane.cells.values()) this.#scheduleEnd(key, state);
    for (const { key, state } of this.#hits.cells.values()) {
      for (const { end } of state) this.#hitsByEnd.add(end, key);
      const hit = this.#nextFirstAlert(key);
      if (hit) this.#earlyTimers.add(this.#safeAt(hit), key);
    }
  }

  /** The watermark at which `fireTimers` next has work to do. */
  get next() {
    return this.#earlyTimers.next;
  }

  hitIn(key, end) {
    return this.#hits.get(key)?.findLast((hit) => hit.end === end);
  }

  /** The script has emitted for a window that is still open. */
  addHit(key, details, time, { end }) {
    if (this.hitIn(key, end)) return output.count("suppressed");
    const hits = this.#hits.get(key) ?? [];
    hits.push({ end, time, details });
    this.#hits.set(key, hits);
    this.#hitsByEnd.add(end, this.#hits.cell(key).key);
    this.#fireEarly(key);
  }

  /** The script has emitted for a window that is closing. */
  judgeTrue(key, details, window) {
    const { episodes } = this;
    const { end } = window;
    const last = episodes.get(key);
    if (last && this.#endOf(last) < end) this.#end(key, last);
    const episode = episodes.get(key) ?? episodes.add(key, { activeAt: end, round: -Infinity });
    if (end <= episode.round && end !== episode.judged) return; // the early alert stands for this window
    episode.round = episode.judged = end;
    if (hasFired(episode)) {
      if (end - episode.sentAt >= this.cooldown) episodes.send(key, episode, end, details, window);
      else output.count("suppressed");
    } else if (end - episode.activeAt >= this.for) {
      this.#fire(key, episode, this.#firstAlertOf(key, end) ?? { end, time: end, details });
    }
    episodes.pane.set(key, episode);
    if (episode !== last) this.#scheduleEnd(key, episode); // an older episode's timer is moved when it is due
  }

  /** A closing window has a failed check, or lacks records. That is no sign of recovery, so the key's episode goes on. */
  skipVerdict(key, { end }) {
    const episode = this.episodes.get(key);
    if (!episode || end <= episode.round || this.#endOf(episode) < end || this.hitIn(key, end)) return;
    episode.round = end;
    this.episodes.pane.set(key, episode);
  }

  /** The windows around a time lack one of the key's records, so they cannot end its episode. */
  markIncomplete(key, time) {
    const { episodes, windows } = this;
    const episode = episodes.get(key);
    const first = windows.endAfter(time);
    if (!episode || episode.incomplete?.includes(first)) return;
    const stillNeeded = episode.incomplete?.filter((end) => end + windows.size > episode.round) ?? [];
    episode.incomplete = [...stillNeeded, first];
    episodes.pane.set(key, episode);
  }

  /** Follows the checks of a closing window. Without `mayEnd`, the lack of an emission proves nothing. */
  closeWindow(window, mayEnd) {
    const { end } = window;
    const hitKeys = new Set(this.#hitsByEnd.takeKeys(end));
    const dueKeys = new Set(mayEnd ? this.#endTimers.takeKeys(end) : []);
    const keys = new Set([...hitKeys, ...dueKeys, ...this.#pending(end)]);
    for (const key of [...keys].sort(compareKeys)) {
      if (hitKeys.has(key)) this.#closeHits(key, window);
      const episode = this.episodes.get(key);
      if (episode?.incomplete?.some((first) => first <= end && end < first + this.windows.size)) {
        this.skipVerdict(key, window);
      }
      if (mayEnd && episode && this.#endOf(episode) <= end) this.#end(key, episode);
      else if (episode && dueKeys.has(key)) this.#scheduleEnd(key, episode);
      this.#fireEarly(key);
    }
    if (this.#endTimers.next <= end) this.windows.schedule(end + this.windows.slide);
  }

  fireTimers(now) {
    for (const key of this.#earlyTimers.takeKeys(now)) this.#fireEarly(key);
  }

  /** The system clock has gone back, so times that it gave may be far ahead. */
  rewind(now) {
    const round = this.windows.endAfter(now);
    for (const { key, state } of this.episodes.pane.cells.values()) {
      if (state.round <= round) continue;
      const [activeAt, sentAt] = [state.activeAt, state.sentAt].map((time) => Math.min(time, now));
      this.episodes.pane.set(key, Object.assign(state, { round, activeAt, sentAt }));
      this.#scheduleEnd(key, state);
    }
  }

  /** The keys with hits that a closing window has left pending. The next window's hit may make them fire. */
  #pending(end) {
    if (!this.early || this.for === 0) return [];
    return [...this.#hits.cells.keys()].filter((key) => this.episodes.get(key)?.round === end);
  }

  #closeHits(key, window) {
    const hit = this.hitIn(key, window.end);
    if (hit && this.episodes.get(key)?.judged !== window.end) this.judgeTrue(key, hit.details, window);
    const later = this.#hits.get(key)?.filter(({ end }) => end > window.end);
    if (later?.length > 0) this.#hits.set(key, later);
    else this.#hits.delete(key);
  }

  /**
   * The hit that gives the first alert of an episode that fires in the window that ends at `end`. The hit of a later
   * window counts if its record came first while this window could be open, because that hit may have been sent.
   */
  #firstAlertOf(key, end) {
    if (!this.early) return undefined;
    if (this.for > 0) return this.hitIn(key, end);
    return this.#hits.get(key)?.find((hit) => hit.end >= end && hit.time < end + this.windows.lateness);
  }

  /** The hit that will give a key's next first alert, as far as that is known. */
  #nextFirstAlert(key) {
    const hits = this.early && this.#hits.get(key);
    if (!hits) return undefined;
    const episode = this.episodes.get(key);
    if (!episode) {
      const end = hits.reduce((least, hit) => Math.min(least, hit.end), Infinity);
      return this.for > 0 ? undefined : this.#firstAlertOf(key, end);
    }
    const end = episode.round + this.windows.slide;
    return hasFired(episode) || end - episode.activeAt < this.for ? undefined : this.hitIn(key, end);
  }

  /** The watermark that closes every window that the hit's own time would close. Those may hold an earlier episode. */
  #safeAt({ time }) {
    const { windows } = this;
    return windows.endAfter(time - windows.lateness) - windows.slide + windows.lateness;
  }

  #fireEarly(key) {
    const { episodes, windows } = this;
    const hit = this.#nextFirstAlert(key);
    if (!hit) return;
    const safeAt = this.#safeAt(hit);
    if (windows.closedUntil + windows.lateness < safeAt) return this.#earlyTimers.add(safeAt, this.#hits.cell(key).key);
    const episode = episodes.get(key) ?? episodes.add(key, { activeAt: hit.end });
    this.#fire(key, episode, hit);
    this.#scheduleEnd(key, episode);
  }

  #fire(key, episode, { end, time, details }) {
    const window = this.windows.windowStarting(end - this.windows.size);
    episode.round = end;
    if (time < end) episode.judged = undefined; // the first alert comes from a hit
    this.episodes.fire(key, episode, window.start, time, details, window);
  }

  /** The end of the window that ends an episode, unless the key emits by then. */
  #endOf(episode) {
    return episode.round + (hasFired(episode) ? this.linger : this.windows.slide);
  }

  #scheduleEnd(key, episode) {
    const { windows } = this;
    const end = this.#endOf(episode);
    this.#endTimers.add(end, this.episodes.pane.cell(key).key);
    windows.schedule(end > windows.closedUntil ? end : windows.endAfter(windows.closedUntil));
  }

  #end(key, episode) {
    const end = this.#endOf(episode);
    this.episodes.end(key, end, { window: this.windows.windowStarting(end - this.windows.size) });
  }
}
