// An episode is one stretch of trouble for one key: it is pending, then firing, and then it ends. All of its alerts
// have the same id. This file sends the alerts, and the classes in alerts.js decide when.
//
// stream/episodes.py reads `id`, `firedAt`, `sentAt`, `details` and `resolves` from checkpoints, in these two panes.

import { isoText } from "./calendar.js";
import { nativeStringify } from "./json.js";
import { output } from "./output.js";
import { getPane, panes } from "./state.js";

const PANE_OF_STATUS = { firing: "episodes", silent: "silent" };

export const hasFired = (episode) => episode.sentAt > -Infinity;

/** The episodes that send one status, `firing` or `silent`. A key has at most one. */
export class Episodes {
  constructor(status, streamName, resolves) {
    Object.assign(this, { status, streamName, resolves, pane: getPane(PANE_OF_STATUS[status]) });
  }

  /** Replaces each restored episode by what `upgrade(episode, key)` returns, and notes the `resolve` setting in it. */
  restore(upgrade) {
    const { pane, resolves } = this;
    for (const { key, state } of pane.cells.values()) {
      const episode = upgrade(state, key);
      if (!episode) pane.delete(key);
      else if (episode !== state || episode.resolves !== resolves) pane.set(key, { ...episode, resolves });
    }
  }

  get(key) {
    return this.pane.get(key);
  }

  /** Adds a pending episode. */
  add(key, fields) {
    const episode = { ...fields, sentAt: -Infinity, resolves: this.resolves };
    this.pane.set(key, episode);
    return episode;
  }

  /** Sends an episode's first alert. The id comes from `origin`, so that a replay gives the episode the same id. */
  fire(key, episode, origin, time, details, window) {
    Object.assign(episode, { id: hashOf([this.streamName, this.status, key, origin]), firedAt: time });
    this.send(key, episode, time, details, window);
  }

  send(key, episode, time, details, window) {
    this.pane.set(key, Object.assign(episode, { sentAt: time, details }));
    output.addEpisodeChange(episode.id, this.status, key, time, details);
    addAlert(episode.id, this.status, key, time, details, window);
  }

  end(key, time, options) {
    endEpisode(this.pane, key, time, options);
  }
}

/** A `reason` says why an episode ends although its key has not recovered. */
function endEpisode(pane, key, time, { window, reason, details, isQuiet } = {}) {
  const episode = pane.get(key);
  pane.delete(key);
  if (!hasFired(episode)) return;
  output.addEpisodeChange(episode.id, "resolved", key, time, episode.details, reason);
  if (episode.resolves && !isQuiet)
    addAlert(episode.id, "resolved", key, time, details ?? episode.details, window, reason);
}

export const hasEpisodes = (status) => panes.get(PANE_OF_STATUS[status])?.cells.size > 0;

/** Ends the restored episodes of a status, after an edit has removed the rule that would end them. */
export function endOrphans(status, time) {
  const pane = panes.get(PANE_OF_STATUS[status]);
  for (const cell of pane?.sortedCells() ?? []) {
    cell.state = { resolves: true, ...upgradedSilence(cell.state, time) };
    endEpisode(pane, cell.key, time, { reason: "rule changed" });
  }
}

/** Checkpoint format 1 has no `activeAt`. Its episodes that a cooldown kept from firing are dropped, to start anew. */
export function upgradedEpisode(episode) {
  if (episode.activeAt !== undefined) return episode;
  return hasFired(episode) ? { ...episode, activeAt: episode.sentAt, firedAt: episode.sentAt } : null;
}

/** Checkpoint format 1 keeps only the id of a silent episode. */
export const upgradedSilence = (state, time) =>
  typeof state === "string" ? { id: state, firedAt: time, sentAt: time, details: "{}" } : state;

function addAlert(id, status, key, time, details, window, reason) {
  const head = nativeStringify({ alert_id: id, status, key, time: isoText(time), reason });
  output.addResult(`${head.slice(0, -1)},"details":${details}}`, window, key);
}

/** 64-bit FNV-1a. */
function hashOf(parts) {
  let hash = 0xcbf29ce484222325n;
  for (const character of nativeStringify(parts)) {
    hash = BigInt.asUintN(64, (hash ^ BigInt(character.codePointAt(0))) * 0x100000001b3n);
  }
  return hash.toString(16).padStart(16, "0");
}
