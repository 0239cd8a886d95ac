// Turns a script's emissions into alerts. An episode lasts from a key's first emission until that key is resolved.
// All alerts of one episode have the same id.

import { isoText } from "./calendar.js";
import { nativeStringify } from "./json.js";
import { output } from "./output.js";
import { getPane } from "./state.js";
import { IdleTimers } from "./timers.js";

export class Alerts {
  #episodes = getPane("episodes");
  #silentIds = getPane("silent");

  /**
   * A round is one evaluation of all keys: a window, identified by its end, or without windows a tick. With `resolve`
   * and rounds, the first round with no emission resolves an episode. Otherwise it lapses after a cooldown with none.
   */
  constructor({ cooldown, resolve, silence }, streamName, hasRounds) {
    this.cooldown = cooldown;
    this.resolve = resolve;
    this.streamName = streamName;
    this.lapseTimers = resolve && hasRounds ? null : new IdleTimers("emitted", cooldown);
    /** When each key last fired. The cooldown suppresses a new episode too. */
    this.cooldownTimers = this.lapseTimers ? null : new IdleTimers("fired", cooldown);
    this.silenceTimers = silence ? new IdleTimers("heard", silence) : null;
  }

  /** The watermark at which `expire` next has work to do. */
  get next() {
    return Math.min(this.lapseTimers?.next ?? Infinity, this.silenceTimers?.next ?? Infinity);
  }

  /** The last round in which each firing key emitted. */
  get rounds() {
    return this.lapseTimers ? [] : Array.from(this.#episodes.cells.values(), ({ state }) => state.round);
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
    if (Math.max(time - episode.sentAt, 0) >= this.cooldown && !this.cooldownTimers?.isNear(key, time)) {
      Object.assign(episode, { sentAt: time, details });
      this.cooldownTimers?.touch(key, time);
      send(episode.id, "firing", key, time, details, window);
    } else {
      output.count("suppressed");
    }
    this.#episodes.set(key, episode);
    this.lapseTimers?.touch(key, time);
  }

  endRound(round, time, window) {
    if (this.lapseTimers) return;
    for (const { key, state } of this.#episodes.sortedCells()) {
      if (state.round >= round) continue;
      if (state.sentAt > -Infinity) send(state.id, "resolved", key, time, state.details, window);
      this.#episodes.delete(key);
    }
    this.cooldownTimers.expire(window?.start ?? time, () => {});
  }

  recordSeen(key, time) {
    if (this.silenceTimers?.touch(key, time)) this.#endSilence(key, time);
  }

  expire(now) {
    this.lapseTimers?.expire(now, (key, _last, hasReturned) => hasReturned || this.#episodes.delete(key));
    this.silenceTimers?.expire(now, this.#startSilence, this.#endSilence);
  }

  #startSilence = (key, last) => {
    const id = this.#idOf("silent", key, last);
    this.#silentIds.set(key, id);
    send(id, "silent", key, last + this.silenceTimers.timeout, nativeStringify({ last_seen: isoText(last) }));
  };

  #endSilence = (key, time) => {
    const id = this.#silentIds.get(key);
    if (id && this.resolve) send(id, "resolved", key, time, nativeStringify({ last_seen: isoText(time) }));
    this.#silentIds.delete(key);
  };

  forget(key) {
    this.#silentIds.delete(key);
  }

  /** Deterministic, so that a replay gives an episode the same id. The hash is 64-bit FNV-1a. */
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
