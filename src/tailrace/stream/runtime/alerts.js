// Connects a script to its alerts. The operator says what has happened, and this file calls `checkEmit` where a record
// needs a verdict, and passes the emissions to window_alerts.js or record_alerts.js. All send through episodes.js.

import { endOrphans, hasEpisodes } from "./episodes.js";
import { marker } from "./errors.js";
import { output, resultOrder, STAGES } from "./output.js";
import { RecordAlerts } from "./record_alerts.js";
import { SilenceAlerts } from "./silence_alerts.js";
import { getPane, panes } from "./state.js";
import { sizeOf } from "./values.js";
import { WindowAlerts } from "./window_alerts.js";

/** A check copies the state, so after each one a key skips a record for every so many values in its state. */
const VALUES_PER_SKIPPED_RECORD = 100;

export class Alerts {
  /** `WindowAlerts` or `RecordAlerts`, or null if the script cannot emit. */
  firing = null;
  silent = null;

  /** The operator's panes, windows and watermark are restored already. */
  constructor(operator, { alerts: settings, name, ttl, readsClock, isSequential }) {
    const { aggregator, windows, states, watermark } = operator;
    Object.assign(this, { aggregator, windows, states });
    if (aggregator.hasChecks || aggregator.usesEmit) {
      const hasCheckEmit = Boolean(aggregator.checkEmit);
      this.firing = windows
        ? new WindowAlerts(settings, name, windows)
        : new RecordAlerts(settings, name, hasCheckEmit);
    }
    if (settings.silence) this.silent = new SilenceAlerts(settings, name, ttl, watermark.now);
    // A script with shared state may count or change it in `checkEmit`, where a rollback would not undo that.
    this.checksRecords = aggregator.hasChecks && (windows ? settings.early : !isSequential);
    this.followsTicks = readsClock || isSequential;
  }

  /** The watermark at which `fireTimers` next has work to do. */
  get next() {
    return Math.min(this.firing?.next ?? Infinity, this.silent?.next ?? Infinity);
  }

  fireTimers(now) {
    resultOrder.moveTo(STAGES.timers, now, 0);
    this.silent?.fireTimers(now);
    resultOrder.moveTo(STAGES.timers, now, 1);
    this.firing?.fireTimers(now);
  }

  /** The script has called `emit` while it folded a record. */
  onEmit({ key, text, window }, time) {
    if (window) this.firing.addHit(key, text, time, window);
    else this.firing.addEvent(key, text, time);
  }

  /** A record has been folded into a key's state. */
  onRecord(key, time) {
    this.silent?.recordSeen(key, time);
    if (!this.checksRecords) return;
    if (this.windows) this.#checkEarly(key, time);
    else this.#checkAfterRecord(key, time);
  }

  /** A record was rejected for lack of room, so its key is neither silent nor known to have recovered. */
  onNoRoom(key, time) {
    if (this.silent?.watches(key)) this.silent.recordSeen(key, time);
    if (this.windows) this.firing?.markIncomplete(key, time);
  }

  /** A check has been committed, for a closing window or at a tick. `emitted` may be null. */
  onCheck(key, emitted, window, time) {
    if (window) {
      for (const emission of emitted ?? []) this.firing.judgeTrue(emission.key, emission.text, window);
    } else if (
      this.followsTicks ||
      this.aggregator.hasOpenedState ||
      Boolean(emitted) !== this.firing.holds(key) // otherwise the key's last record has given this verdict
    ) {
      this.#judge(key, emitted, time);
    }
  }

  onClose(window, mayEnd) {
    panes.delete(skipsPaneName(window));
    this.firing?.closeWindow(window, mayEnd);
  }

  /** Follows the checks of a tick without windows, which pass over the keys that have no state. */
  onTick(time) {
    for (const key of this.firing?.holdingKeys() ?? []) {
      if (!this.states.cells.has(key)) this.firing.judgeFalse(key, time);
    }
  }

  /** `ttl` has forgotten a key's state. */
  onExpiry(key, time) {
    if (this.windows) return;
    panes.get(skipsPaneName())?.delete(key);
    this.firing?.forget(key, time);
  }

  /** Whether a tick could end an episode, as it does after an edit to `checkEmit`. */
  get awaitsTick() {
    return this.firing?.holdsForAnyKey ?? false;
  }

  /** Only the record's first window is checked, because it has seen the most records. Its closing reports errors. */
  #checkEarly(key, time) {
    const { aggregator, windows, firing } = this;
    const end = windows.endAfter(time);
    if (end <= windows.closedUntil || firing.hitIn(key, end)) return;
    const window = windows.windowStarting(end - windows.size);
    const cells = windows.panesOf(window).flatMap((pane) => pane.cells.get(key) ?? []);
    if (cells.length === 0 || skipsCheck(key, window)) return;
    try {
      const cell = windows.isSliced ? aggregator.mergedCell(cells) : cells[0];
      const [first] = aggregator.tryCheck(cell, window);
      skipByStateSize(cell, window);
      if (first) firing.addHit(key, first.text, time, window);
    } catch {
      // The window's closing runs the same check, and rejects the key.
    }
    aggregator.pane = null;
    marker.leave();
  }

  /** A check that changes the state means to run once in each tick, and is left to the tick. */
  #checkAfterRecord(key, time) {
    const { aggregator } = this;
    const cell = this.states.cells.get(key);
    if (!cell) return this.firing.judgeFalse(key, time);
    if (skipsCheck(key)) return;
    try {
      const emitted = aggregator.tryCheck(cell);
      output.passedChecks++;
      skipByStateSize(cell);
      if (!aggregator.checkEmit) cell.isChanged = false;
      if (!aggregator.hasOpenedState) this.#judge(key, emitted, time);
    } catch (error) {
      output.rejectKey(key, undefined, error);
    }
    marker.leave();
  }

  #judge(key, emitted, time) {
    const { firing } = this;
    if (!emitted?.length) return firing.judgeFalse(key, time);
    for (const { text } of emitted) {
      if (this.aggregator.checkEmit) firing.judgeTrue(key, text, time);
      else firing.addEvent(key, text, time);
    }
  }
}

const skipsPaneName = (window) => (window ? `skips ${window.end}` : "skips");

/** Counts a record against those that its key skips. The count is saved, so a restart skips the same records. */
function skipsCheck(key, window) {
  const pane = panes.get(skipsPaneName(window));
  const remaining = pane?.get(key);
  if (remaining > 1) pane.set(key, remaining - 1);
  else pane?.delete(key);
  return remaining > 0;
}

function skipByStateSize({ key, state }, window) {
  const records = Math.floor(sizeOf(state) / VALUES_PER_SKIPPED_RECORD);
  if (records > 0) getPane(skipsPaneName(window)).set(key, records);
}

/** The restored episodes whose rule an edit has removed, so that nothing else would end them. */
export class OrphanedAlerts {
  /** Drops the other panes of removed rules at once, with the cooldown panes of checkpoint format 1. */
  constructor(alerts) {
    const unused = ["emitted", "fired", ...(alerts?.firing ? [] : ["hits", "previous"]), alerts?.silent ? "" : "heard"];
    for (const name of unused) panes.delete(name);
    this.statuses = ["firing", "silent"].filter((status) => !alerts?.[status] && hasEpisodes(status));
  }

  get exist() {
    return this.statuses.length > 0;
  }

  end(time) {
    for (const status of this.statuses.splice(0)) {
      resultOrder.moveTo(STAGES.orphans, 0, status === "firing" ? 0 : 1);
      endOrphans(status, time);
    }
  }
}
