// The stateful stage, which one worker runs. It folds entries in order, advances the watermark, and fires the timers
// that close windows, raise alerts and expire keys.

import { Alerts } from "./alerts.js";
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
  ticks = 0;
  /** Whether the next tick might emit something even if the watermark does not move. */
  isTickDue = false;

  /** The panes are restored already; `saved` is the rest of the checkpoint. */
  constructor(aggregator, { window, alerts, ttl, tick, name, readsClock, canSlice }, saved) {
    this.watermark = new Watermark(saved?.clock);
    Object.assign(this, saved?.timer, { aggregator, tickInterval: tick, readsClock });
    this.windows = window && new Windows({ isSliced: canSlice, ...saved?.windows, ...window });
    this.watermark.onRollback = (time, wallTime) => this.windows?.reopenAfter(time, wallTime);
    this.states = window ? null : getPane("states");
    this.alerts = alerts && new Alerts(alerts, name, Boolean(window || aggregator.checkEmit));
    this.ttl = ttl && new IdleTimers("used", ttl);
    if (!ttl) panes.delete("used"); // its times would be out of date if ttl were set again
    this.olderKeys = ttl && this.states && new KeysBeforeTtl(this.states, this.ttl, saved?.olderKeysExpireAt);
    this.isTimed = Boolean(window || alerts || ttl);
    for (const end of (window && this.alerts?.rounds) || []) {
      this.windows.schedule(this.windows.endAfter(Math.max(end, this.windows.closedUntil)));
    }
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
    for (let i = from; this.ttl && i < to; i++)
      if (this.ttl.isIdleAt(keys[i], times[i])) this.#forget(keys[i], times[i]);
    let emitted;
    try {
      marker.enter(records[from]);
      for (let i = from; i < to; i++) this.#add(keys[i], values[i], times[i]);
      emitted = this.aggregator.commit();
    } catch (error) {
      this.aggregator.rollBack();
      output.reject(records[from], error);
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
      windows.forEachPane(time, (pane, start) => aggregator.add(pane, windows.windowStarting(start), key, copy(value)));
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
    this.alerts?.recordSeen(key, time);
    this.ttl?.touch(key, time);
    return this.windows?.isLate(time);
  }

  #publish(emitted, time) {
    for (const { text, key, window } of emitted) {
      if (!this.alerts || key === EMITTED) {
        output.addResult(text, window, key);
      } else {
        this.alerts.raise(key, text, time, window?.end ?? this.ticks, window);
        if (window) this.windows.schedule(window.end + this.windows.slide);
      }
    }
  }

  /** Closes the windows, and fires the silence and ttl timers, that the watermark has reached. */
  fireTimers() {
    const { windows, alerts, ttl } = this;
    const { now } = this.watermark;
    windows?.closeUntil(now - windows.lateness, this.#close);
    if (alerts?.next <= now) {
      resultOrder.moveTo(STAGES.silence);
      alerts.expire(now);
    }
    if (ttl?.next <= now) {
      resultOrder.moveTo(STAGES.expiry);
      ttl.expire(now, this.#expire);
    }
    if (this.olderKeys?.isDue(now)) {
      resultOrder.moveTo(STAGES.expiry, now, 1);
      this.olderKeys.expire(this.#expire);
    }
    resultOrder.stage = STAGES.record;
  }

  #close = (window) => {
    resultOrder.moveTo(STAGES.closing, window.end);
    this.#checkWindow(window, window.end);
    this.windows.markClosed(window, this.watermark.isProvisional);
    resultOrder.moveTo(STAGES.closing, window.end, 1);
    // When a finite input ends, a window may be empty only because the input stops short of it.
    if (window.end - this.windows.slide <= this.watermark.latest) this.alerts?.endRound(window.end, window.end, window);
  };

  /** An early firing does not report errors, because the same error is reported when the window closes. */
  #checkWindow(window, time, isEarly = false) {
    const { aggregator, windows } = this;
    marker.leave(); // the time to sort the keys must not count against a record
    const found = windows.panesOf(window);
    if (found.length === 0 || !aggregator.hasChecks) return;
    const onError = (key, error) => isEarly || output.rejectKey(key, window, error);
    const pane = windows.isSliced ? aggregator.merged(found, onError) : found[0];
    for (const cell of pane.sortedCells()) {
      if (!this.alerts?.hasFired(cell.key, window.end)) this.#check(cell, window, time, onError, isEarly);
    }
    aggregator.pane = null;
  }

  #check(cell, window, time, onError, isEarly) {
    if (cell.state === ABSENT) return; // another key's check has reset it
    const { aggregator } = this;
    try {
      aggregator.check(cell, window);
      const emitted = isEarly ? aggregator.transaction.emitted : aggregator.commit();
      if (isEarly) aggregator.rollBack();
      if (emitted) this.#publish(emitted, time);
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
    this.#forget(key, last + this.ttl.timeout);
    this.alerts?.forget(key);
  };

  /** A key's last change is reported before the key is forgotten. */
  #forget(key, time) {
    const cell = this.states?.cells.get(key);
    if (cell?.isChanged) this.#checkKeys([cell], time);
    if (cell) output.count("expired");
    this.states?.delete(key);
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
    const { watermark, windows, alerts } = this;
    this.isTickDue = false;
    const time = watermark.estimate > -Infinity ? watermark.estimate : arrival.time;
    if (!windows) {
      resultOrder.moveTo(STAGES.tick);
      this.#checkKeys(this.states.sortedCells(), time);
      resultOrder.moveTo(STAGES.tick, 0, 1);
      alerts?.endRound(this.ticks, time);
    } else if (alerts) {
      for (const window of windows.open()) {
        resultOrder.moveTo(STAGES.tick, window.end);
        this.#checkWindow(window, Math.min(Math.max(time, window.start), window.end), true);
      }
    }
    this.ticks++;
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
  }

  /** The number of open windows, and the earliest wall time at which a tick could produce output. */
  summary() {
    const { windows, alerts, aggregator } = this;
    const nextTick = arrival.time + this.tickInterval;
    const openWindows = windows?.open().length ?? 0;
    const isChecked = windows ? alerts && openWindows > 0 : aggregator.hasChecks;
    const followsClock = this.readsClock && aggregator.checkEmit && (windows || this.states.cells.size > 0);
    const canResolve = !windows && alerts?.rounds.length > 0;
    if (canResolve || (isChecked && (this.isTickDue || followsClock))) return { openWindows, wakeAt: nextTick };
    const due = this.#nextTimer;
    const wakeAt = due < Infinity ? Math.max(this.watermark.wallTimeOf(due), nextTick) : Infinity;
    return { openWindows, wakeAt: wakeAt < Infinity ? wakeAt : null };
  }

  save() {
    const { ticks, isTickDue } = this;
    const olderKeysExpireAt = this.olderKeys?.next;
    const timer = { ticks, isTickDue };
    return { clock: this.watermark.save(), windows: this.windows?.save(), timer, olderKeysExpireAt };
  }
}
