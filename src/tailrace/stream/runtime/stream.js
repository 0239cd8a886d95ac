// The second stage, which one worker runs: entries and ticks in their order, and all that the passing of time causes.

import { Alerts } from "./alerts.js";
import { arrival } from "./calendar.js";
import { Clock } from "./clock.js";
import { IdleTimers } from "./deadlines.js";
import { EMITTED } from "./entries.js";
import { Refusal } from "./errors.js";
import { output } from "./output.js";
import { ABSENT, paneNamed } from "./panes.js";
import { steps } from "./steps.js";
import { STAGES, turn } from "./turn.js";
import { copy, detached } from "./values.js";
import { Windows } from "./windows.js";

const LATE = new Refusal("late");

export class Stream {
  clock = new Clock();
  ticks = 0;
  /** Whether a tick might emit something, even with no time passing. */
  isTickDue = false;

  /** The panes are restored already; `saved` is the rest of the checkpoint. */
  constructor(folder, { window, alerts, ttl, tick, name, readsClock, canSlice }, saved) {
    Object.assign(this.clock, saved?.clock);
    Object.assign(this, saved?.timer, { folder, tickEvery: tick, readsClock });
    this.windows = window && new Windows(saved?.windows ?? { ...window, isSliced: canSlice });
    this.states = window ? null : paneNamed("states");
    this.alerts = alerts && new Alerts(alerts, name, Boolean(window || folder.checkEmit));
    this.ttl = ttl && new IdleTimers("used", ttl);
    this.isTimed = Boolean(window || alerts || ttl);
    for (const end of (window && this.alerts?.rounds) || []) {
      this.windows.expect(this.windows.endAfter(Math.max(end, this.windows.closedUntil)));
    }
    folder.pane = this.states;
  }

  /** Say whose records `fold` will be given. */
  listenTo(source) {
    if (this.isTimed) this.clock.listenTo(source);
  }

  fold(entries, beforeRecord) {
    const { records } = entries;
    for (let from = 0, to = 0; from < records.length; from = to) {
      while (to < records.length && records[to] === records[from]) to++;
      beforeRecord?.(records[from]);
      this.#foldRecord(entries, from, to);
    }
    steps.leave();
  }

  #foldRecord({ records, keys, values, times }, from, to) {
    let time = -Infinity;
    for (let i = from; i < to; i++) if (keys[i] !== EMITTED) time = Math.max(time, times[i]);
    if (this.isTimed && time > -Infinity) this.observe(time);
    // The stream's time may be held back, by an unread file or an unconfirmed jump, while a key's own moves on.
    for (let i = from; this.ttl && i < to; i++)
      if (this.ttl.isIdleAt(keys[i], times[i])) this.#forget(keys[i], times[i]);
    let emitted;
    try {
      steps.enter(records[from]);
      for (let i = from; i < to; i++) this.#add(keys[i], values[i], times[i]);
      emitted = this.folder.commit();
    } catch (error) {
      this.folder.rollBack();
      output.reject(records[from], error);
      return;
    }
    this.isTickDue = true;
    if (this.isTimed || this.folder.keepsLastValue) {
      let isLate = false;
      for (let i = from; i < to; i++)
        if (keys[i] !== EMITTED && this.#note(keys[i], values[i], times[i])) isLate = true;
      if (isLate) output.reject(records[from], LATE);
    }
    if (emitted) this.#publish(emitted, time > -Infinity ? time : arrival.time);
  }

  /** Let time pass as far as a record's own bears out. */
  observe(time) {
    const { clock, windows } = this;
    const before = clock.now;
    clock.observe(time, arrival.time);
    if (clock.now < before) windows?.reopenAfter(clock.now - windows.lateness);
    this.catchUp();
  }

  #add(key, value, time) {
    const { folder, windows } = this;
    if (key === EMITTED) {
      folder.transaction.emitted.push({ text: value, key });
    } else if (!windows) {
      folder.add(this.states, undefined, key, value);
    } else {
      windows.forEachPane(time, (pane, start) => folder.add(pane, windows.windowStarting(start), key, copy(value)));
      folder.pane = null;
    }
  }

  /** What follows from a value that has been folded in. Tells whether it was late for any window. */
  #note(key, value, time) {
    if (this.folder.keepsLastValue) {
      const remember = (pane) => pane.cells.has(key) && Object.assign(pane.cell(key), { lastValue: detached(value) });
      if (this.windows) this.windows.forEachPane(time, remember);
      else remember(this.states);
    }
    this.alerts?.heard(key, time);
    this.ttl?.touch(key, time);
    return this.windows?.isLate(time);
  }

  #publish(emitted, time) {
    for (const { text, key, window } of emitted) {
      if (!this.alerts || key === EMITTED) {
        output.addResult(text, window, key);
      } else {
        this.alerts.raise(key, text, time, window?.end ?? this.ticks, window);
        if (window) this.windows.expect(window.end + this.windows.slide);
      }
    }
  }

  /** Do what the stream's time has made due. */
  catchUp() {
    const { windows, alerts, ttl } = this;
    const { now } = this.clock;
    windows?.closeUntil(now - windows.lateness, this.#close);
    if (alerts?.next <= now) {
      turn.to(STAGES.silence);
      alerts.expire(now);
    }
    if (ttl?.next <= now) {
      turn.to(STAGES.expiry);
      ttl.expire(now, this.#expire);
    }
    turn.stage = STAGES.record;
  }

  #close = (window) => {
    turn.to(STAGES.closing, window.end);
    this.#checkWindow(window, window.end);
    this.windows.noteClosed(window, this.clock.isInDoubt);
    turn.to(STAGES.closing, window.end, 1);
    // When a finite input ends, a window may be empty only because the input stops short of it.
    if (window.end - this.windows.slide <= this.clock.latest) this.alerts?.endRound(window.end, window.end, window);
  };

  /** An error in an early look is not reported: the window's close will meet it again. */
  #checkWindow(window, time, isEarly = false) {
    const { folder, windows } = this;
    steps.leave(); // sorting many keys is no record's fault
    const found = windows.panesOf(window);
    if (found.length === 0 || !(folder.checkEmit || folder.hasDefaultEmit)) return;
    const onError = (key, error) => isEarly || output.rejectKey(key, window, error);
    const pane = windows.isSliced ? folder.merged(found, onError) : found[0];
    for (const cell of pane.inOrder()) {
      if (!this.alerts?.hasFired(cell.key, window.end)) this.#check(cell, window, time, onError, isEarly);
    }
    folder.pane = null;
  }

  #check(cell, window, time, onError, isEarly) {
    if (cell.state === ABSENT) return; // another key's check has reset it
    const { folder } = this;
    try {
      folder.check(cell, window);
      const emitted = isEarly ? folder.transaction.emitted : folder.commit();
      if (isEarly) folder.rollBack();
      if (emitted) this.#publish(emitted, time);
      if (emitted && !window && folder.checkEmit) this.isTickDue = true;
    } catch (error) {
      folder.rollBack();
      onError(cell.key, error);
    }
    steps.leave();
  }

  #checkKeys(cells, time) {
    const { folder } = this;
    if (!folder.checkEmit && !folder.hasDefaultEmit) return;
    for (const cell of cells) {
      if (!folder.checkEmit && !cell.isFresh) continue;
      const before = cell.state;
      this.#check(cell, undefined, time, (key, error) => output.rejectKey(key, undefined, error));
      this.isTickDue ||= !Object.is(cell.state, before);
      if (!cell.isFresh || cell.state === ABSENT) continue;
      cell.isFresh = false;
      cell.pane.changed(cell);
    }
  }

  #expire = (key, last, hasReturned) => {
    if (hasReturned) return;
    this.#forget(key, last + this.ttl.span);
    this.alerts?.forget(key);
  };

  /** A key's last change is reported before the key is forgotten. */
  #forget(key, time) {
    const cell = this.states?.cells.get(key);
    if (cell?.isFresh) this.#checkKeys([cell], time);
    if (cell) output.count("expired");
    this.states?.delete(key);
  }

  /** The stream's time at which something next falls due. */
  get #due() {
    return Math.min(...[this.windows, this.alerts, this.ttl].map((part) => part?.next ?? Infinity));
  }

  tick(quietUntil) {
    this.clock.tick(quietUntil, this.#due);
    this.catchUp();
    this.#checkAll();
  }

  #checkAll() {
    const { clock, windows, alerts } = this;
    this.isTickDue = false;
    const time = clock.likeliest > -Infinity ? clock.likeliest : arrival.time;
    if (!windows) {
      turn.to(STAGES.tick);
      this.#checkKeys(this.states.inOrder(), time);
      turn.to(STAGES.tick, 0, 1);
      alerts?.endRound(this.ticks, time);
    } else if (alerts) {
      for (const window of windows.open()) {
        turn.to(STAGES.tick, window.end);
        this.#checkWindow(window, Math.min(Math.max(time, window.start), window.end), true);
      }
    }
    this.ticks++;
  }

  finish(closeWindows) {
    if (closeWindows) this.clock.finish();
    else this.clock.pause();
    this.catchUp();
    if (closeWindows) {
      turn.record++; // the end comes after all that was due before it
      const { latest } = this.clock;
      const last = this.windows?.open().at(-1);
      // Whether a key's alert is resolved must not depend on the state of other keys.
      const least = this.alerts && this.windows && latest > -Infinity ? this.windows.endAfter(latest) : latest;
      this.windows?.closeUntil(Math.max(last?.end ?? -Infinity, least), this.#close);
    }
    this.#checkAll();
  }

  /** How many windows are open, and the wall time before which no tick could give anything. */
  summary() {
    const { windows, alerts, folder } = this;
    const nextTick = arrival.time + this.tickEvery;
    const openWindows = windows?.open().length ?? 0;
    const isChecked = windows ? alerts && openWindows > 0 : folder.checkEmit || folder.hasDefaultEmit;
    const followsClock = this.readsClock && folder.checkEmit && (windows || this.states.cells.size > 0);
    const canResolve = !windows && alerts?.rounds.length > 0;
    if (canResolve || (isChecked && (this.isTickDue || followsClock))) return { openWindows, wakeAt: nextTick };
    const due = this.#due;
    const wakeAt = due < Infinity ? Math.max(this.clock.wallTimeOf(due), nextTick) : Infinity;
    return { openWindows, wakeAt: wakeAt < Infinity ? wakeAt : null };
  }

  save() {
    const { ticks, isTickDue } = this;
    return { clock: this.clock.save(), windows: this.windows?.save(), timer: { ticks, isTickDue } };
  }
}
