// Turns emissions into alerts. An episode is one key's time of trouble; its alerts share an id.

import { isoText } from "./calendar.js";
import { IdleTimers } from "./deadlines.js";
import { nativeStringify } from "./json.js";
import { output } from "./output.js";
import { paneNamed } from "./panes.js";

export class Alerts {
  #episodes = paneNamed("episodes");
  #silentIds = paneNamed("silent");

  /**
   * A round is a window, known by its end, or without windows a tick. If there `areRounds`, an episode is resolved by
   * the first one with no emission. Else it lapses after a cooldown with none.
   */
  constructor({ cooldown, resolve, silence }, streamName, areRounds) {
    this.cooldown = cooldown;
    this.resolve = resolve;
    this.streamName = streamName;
    this.lapses = resolve && areRounds ? null : new IdleTimers("emitted", cooldown);
    /** When each key last fired, which holds back a new episode too. */
    this.firings = this.lapses ? null : new IdleTimers("fired", cooldown);
    this.silences = silence ? new IdleTimers("heard", silence) : null;
  }

  /** The stream's time at which `expire` has something to do. */
  get next() {
    return Math.min(this.lapses?.next ?? Infinity, this.silences?.next ?? Infinity);
  }

  /** The last round in which each firing key emitted. */
  get rounds() {
    return this.lapses ? [] : Array.from(this.#episodes.cells.values(), ({ state }) => state.round);
  }

  hasFired(key, round) {
    return this.#episodes.get(key)?.round >= round;
  }

  raise(key, details, time, round, window) {
    const episode = this.#episodes.get(key) ?? {
      id: this.#idOf("firing", key, window?.start ?? [time, round]),
      sentAt: -Infinity,
      round,
    };
    episode.round = Math.max(episode.round, round);
    if (Math.max(time - episode.sentAt, 0) >= this.cooldown && !this.firings?.isNear(key, time)) {
      Object.assign(episode, { sentAt: time, details });
      this.firings?.touch(key, time);
      send(episode.id, "firing", key, time, details, window);
    } else {
      output.count("suppressed");
    }
    this.#episodes.set(key, episode);
    this.lapses?.touch(key, time);
  }

  endRound(round, time, window) {
    if (this.lapses) return;
    for (const { key, state } of this.#episodes.inOrder()) {
      if (state.round >= round) continue;
      if (state.sentAt > -Infinity) send(state.id, "resolved", key, time, state.details, window);
      this.#episodes.delete(key);
    }
    this.firings.expire(window?.start ?? time, () => {});
  }

  heard(key, time) {
    if (this.silences?.touch(key, time)) this.#endSilence(key, time);
  }

  expire(now) {
    this.lapses?.expire(now, (key, _last, hasReturned) => hasReturned || this.#episodes.delete(key));
    this.silences?.expire(now, this.#startSilence, this.#endSilence);
  }

  #startSilence = (key, last) => {
    const id = this.#idOf("silent", key, last);
    this.#silentIds.set(key, id);
    send(id, "silent", key, last + this.silences.span, nativeStringify({ last_seen: isoText(last) }));
  };

  #endSilence = (key, time) => {
    const id = this.#silentIds.get(key);
    if (id && this.resolve) send(id, "resolved", key, time, nativeStringify({ last_seen: isoText(time) }));
    this.#silentIds.delete(key);
  };

  forget(key) {
    this.#silentIds.delete(key);
  }

  /** The same episode gets the same id when its records are processed again. The hash is 64-bit FNV-1a. */
  #idOf(...parts) {
    let hash = 0xcbf29ce484222325n;
    for (const character of nativeStringify([this.streamName, ...parts])) {
      hash = BigInt.asUintN(64, (hash ^ BigInt(character.codePointAt(0))) * 0x100000001b3n);
    }
    return hash.toString(16).padStart(16, "0");
  }
}

function send(id, status, key, time, details, window) {
  const head = nativeStringify({ alert_id: id, status, key, time: isoText(time) });
  output.addResult(`${head.slice(0, -1)},"details":${details}}`, window, key);
}
