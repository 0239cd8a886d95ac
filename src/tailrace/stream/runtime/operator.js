// The stateful stage, which one worker runs. It folds entries in order, advances the watermark, and fires the timers
// that close windows, raise alerts and expire keys.

import { Alerts, OrphanedAlerts } from "./alerts.js";
import { arrival } from "./calendar.js";
import { marker } from "./errors.js";
import { output, resultOrder, STAGES } from "./output.js";
import { EMITTED } from "./shuffle.js";
import { ABSENT, getPane, panes } from "./state.js";
import { IdleTimers } from "./timers.js";
import { KeysBeforeTtl } from "./ttl.js";
import { copy, detached } from "./values.js";
import { Watermark } from "./watermark.js";
import { Windows } from "./windows.js";

export class StatefulOperator {
  /** Whether the next tick might emit something even if the watermark does not move. */
  isTickDue = false;

  /** The panes are restored already; `saved` is the rest of the checkpoint. */
  constructor(aggregator, options, saved) {
    const { window, alerts, ttl, tick, readsClock, canSlice } = options;
    this.watermark = new Watermark(saved?.clock, window?.lateness ?? 0);
    Object.assign(this, saved?.timer, { aggregator, tickInterval: tick, readsClock });
    this.windows = window && new Windows({ isSliced: canSlice, ...saved?.windows, ...window });
    this.watermark.onRollback = (time, wallTime) => {
      this.windows?.reopenAfter(time, wallTime);
      if (wallTime !== undefined) this.alerts?.firing?.rewind(wallTime);
    };
    this.states = window ? null : getPane("states");
    this.alerts = alerts && new Alerts(this, options);
    this.orphans = new OrphanedAlerts(this.alerts);
    this.ttl = ttl && new IdleTimers("used", ttl);
    if (!ttl) panes.delete("used"); // its times would be out of date if ttl were set again
    this.olderKeys = ttl && this.states && new KeysBeforeTtl(this.states, this.ttl, saved?.olderKeysExpireAt);
    this.isTimed = Boolean(window || alerts || ttl);
    aggregator.pane = this.states;
  }

  /** Names the source of the records that `fold` is given next. */
  selectSource(source) {
    if (this.isTimed) this.watermark.selectSource(source);
  }

  fold(entries, beforeRecord) {
    const { records } = entries;
    for (let from = 0, to = 0; from < records.length; from = to) {
      while (to < records.length && records[to] === records[from]) to++;
      beforeRecord?.(records[from]);
      this.#foldRecord(entries, from, to);
    }
    marker.leave();
  }

  #foldRecord({ records, keys, values, times }, from, to) {
    let time = -Infinity;
    for (let i = from; i < to; i++) if (keys[i] !== EMITTED) time = Math.max(time, times[i]);
    if (this.isTimed && time > -Infinity) this.observe(time);
    // A key can expire by its own event times while an unread file or an unconfirmed jump holds the watermark back.
    for (let i = from; this.ttl && i < to; i++) {
      const idleFrom = this.ttl.idleFrom(keys[i]);
      if (idleFrom <= times[i]) this.#forget(keys[i], idleFrom);
    }
    let emitted;
    try {
      marker.enter(records[from]);
      for (let i = from; i < to; i++) this.#add(keys[i], values[i], times[i]);
      emitted = this.aggregator.commit();
    } catch (error) {
      this.aggregator.rollBack();
      output.reject(records[from], error);
      if (this.alerts && error?.isForLackOfRoom) {
        for (let i = from; i < to; i++) if (keys[i] !== EMITTED) this.alerts.onNoRoom(keys[i], times[i]);
      }
      return;
    }
    this.isTickDue = true;
    if (this.isTimed || this.aggregator.keepsLastValue) {
      let late = -1;
      for (let i = from; i < to; i++)
        if (keys[i] !== EMITTED && this.#afterFold(keys[i], values[i], times[i])) late = i;
      if (late >= 0) output.reject(records[from], this.windows.lateError(times[late], this.watermark.now));
    }
    if (emitted) this.#publish(emitted, time > -Infinity ? time : arrival.time);
    for (let i = from; this.alerts && i < to; i++) if (keys[i] !== EMITTED) this.alerts.onRecord(keys[i], times[i]);
  }

  /** Advances the watermark with a record's event time, and fires the timers that become due. */
  observe(time) {
    this.watermark.observe(time, arrival.time);
    this.fireTimers();
  }

  #add(key, value, time) {
    const { aggregator, windows } = this;
    if (key === EMITTED) {
      aggregator.transaction.emitted.push({ text: value, key });
    } else if (!windows) {
      aggregator.add(this.states, undefined, key, value);
    } else {
      windows.forEachPane(time, (pane) => aggregator.add(pane, pane.window, key, copy(value)));
      aggregator.pane = null;
    }
  }

  /** Updates the key's timers and last value after a fold. Returns whether the value was late for any window. */
  #afterFold(key, value, time) {
    if (this.aggregator.keepsLastValue) {
      const saveLastValue = (pane) =>
        pane.cells.has(key) && Object.assign(pane.cell(key), { lastValue: detached(value) });
      if (this.windows) this.windows.forEachPane(time, saveLastValue);
      else saveLastValue(this.states);
    }
    this.ttl?.touch(key, time);
    return this.windows?.isLate(time);
  }

  #publish(emitted, time) {
    for (const emission of emitted) {
      const { text, key, window } = emission;
      if (this.alerts && key !== EMITTED) this.alerts.onEmit(emission, time);
      else output.addResult(text, window, key);
    }
  }

  /** Closes the windows, and fires the timers of alerts and ttl, that the watermark has reached. */
  fireTimers() {
    const { windows, alerts, ttl, orphans } = this;
    const { now } = this.watermark;
    if (orphans.exist) orphans.end(this.#currentTime);
    windows?.closeUntil(now - windows.lateness, this.#close);
    while (alerts?.next <= now || ttl?.next <= now) {
      // In order of time, because a key that expires can no longer fire.
      const time = Math.min(alerts?.next ?? Infinity, ttl?.next ?? Infinity);
      alerts?.fireTimers(time);
      resultOrder.moveTo(STAGES.timers, time, 2);
      ttl?.expire(time, this.#expire);
    }
    if (this.olderKeys?.isDue(now)) {
      resultOrder.moveTo(STAGES.timers, now, 3);
      this.olderKeys.expire(this.#expire);
    }
    resultOrder.moveTo(STAGES.record);
  }

  #close = (window) => {
    resultOrder.moveTo(STAGES.closing, window.end);
    this.#checkWindow(window);
    this.windows.markClosed(window, this.watermark.isProvisional);
    resultOrder.moveTo(STAGES.closing, window.end, 1);
    // When a finite input ends, a window may be empty only because the input stops short of it.
    this.alerts?.onClose(window, window.end - this.windows.slide <= this.watermark.latest);
  };

  #checkWindow(window) {
    const { aggregator, windows } = this;
    marker.leave(); // the time to sort the keys must not count against a record
    const found = windows.panesOf(window);
    if (found.length === 0 || !aggregator.hasChecks) return;
    const onError = (key, error) => {
      output.rejectKey(key, window, error);
      this.alerts?.firing.skipVerdict(key, window);
    };
    const pane = windows.isSliced ? aggregator.merged(found, onError) : found[0];
    for (const cell of pane.sortedCells()) this.#check(cell, window, window.end, onError);
    aggregator.pane = null;
  }

  #check(cell, window, time, onError) {
    if (cell.state === ABSENT) return; // another key's check has reset it
    const { aggregator } = this;
    try {
      aggregator.check(cell, window);
      const emitted = aggregator.commit();
      output.passedChecks++;
      if (this.alerts) this.alerts.onCheck(cell.key, emitted, window, time);
      else if (emitted) this.#publish(emitted, time);
      if (emitted && !window && aggregator.checkEmit) this.isTickDue = true;
    } catch (error) {
      aggregator.rollBack();
      onError(cell.key, error);
    }
    marker.leave();
  }

  #checkKeys(cells, time) {
    const { aggregator } = this;
    if (!aggregator.hasChecks) return;
    for (const cell of cells) {
      if (!aggregator.checkEmit && !cell.isChanged) continue;
      const before = cell.state;
      this.#check(cell, undefined, time, (key, error) => output.rejectKey(key, undefined, error));
      this.isTickDue ||= !Object.is(cell.state, before);
      if (!cell.isChanged || cell.state === ABSENT) continue;
      cell.isChanged = false;
      cell.pane.markDirty(cell);
    }
  }

  #expire = (key, last, hasReturned) => {
    if (hasReturned) return;
    const time = last + this.ttl.timeout;
    this.#forget(key, time);
    this.alerts?.silent?.forget(key, time);
  };

  /** A key's last change is reported before the key is forgotten. */
  #forget(key, time) {
    const cell = this.states?.cells.get(key);
    if (cell?.isChanged) this.#checkKeys([cell], time);
    if (cell) output.count("expired");
    this.states?.delete(key);
    this.alerts?.onExpiry(key, time);
  }

  get #currentTime() {
    const { estimate } = this.watermark;
    return estimate > -Infinity ? estimate : arrival.time;
  }

  /** The watermark at which the next timer fires. */
  get #nextTimer() {
    return Math.min(...[this.windows, this.alerts, this.ttl, this.olderKeys].map((part) => part?.next ?? Infinity));
  }

  tick(quietUntil) {
    this.watermark.setClock(arrival.time);
    this.watermark.tick(quietUntil);
    this.fireTimers();
    this.#checkAll();
  }

  #checkAll() {
    this.isTickDue = false;
    if (this.windows) return;
    resultOrder.moveTo(STAGES.tick);
    this.#checkKeys(this.states.sortedCells(), this.#currentTime);
    resultOrder.moveTo(STAGES.tick, 0, 1);
    this.alerts?.onTick(this.#currentTime);
  }

  finish(closeWindows) {
    if (closeWindows) this.watermark.finish();
    else this.watermark.pause();
    this.fireTimers();
    if (closeWindows) {
      resultOrder.record++; // these results sort after those of the timers above
      const { latest } = this.watermark;
      const last = this.windows?.open().at(-1);
      // Whether a key's alert is resolved must not depend on the state of other keys.
      const minEnd = this.alerts && this.windows && latest > -Infinity ? this.windows.endAfter(latest) : latest;
      this.windows?.closeUntil(Math.max(last?.end ?? -Infinity, minEnd), this.#close);
    }
    this.#checkAll();
    resultOrder.moveTo(STAGES.tick, 0, 2);
    this.alerts?.silent?.endInput(this.watermark.estimate);
  }

  /** The number of open windows, and the earliest wall time at which a tick could produce output. */
  summary() {
    const { windows, alerts, aggregator } = this;
    const nextTick = arrival.time + this.tickInterval;
    const openWindows = windows?.open().length ?? 0;
    const followsClock = this.readsClock && aggregator.checkEmit && this.states?.cells.size > 0;
    const isChecked = !windows && aggregator.hasChecks && (this.isTickDue || followsClock);
    if (isChecked || alerts?.awaitsTick || this.orphans.exist) return { openWindows, wakeAt: nextTick };
    const due = this.#nextTimer;
    const wakeAt = due < Infinity ? Math.max(this.watermark.wallTimeOf(due), nextTick) : Infinity;
    return { openWindows, wakeAt: wakeAt < Infinity ? wakeAt : null };
  }

  save() {
    const { isTickDue } = this;
    const olderKeysExpireAt = this.olderKeys?.next;
    return { clock: this.watermark.save(), windows: this.windows?.save(), timer: { isTickDue }, olderKeysExpireAt };
  }
}
