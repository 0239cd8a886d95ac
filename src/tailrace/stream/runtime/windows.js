// Assigns event times to tumbling or sliding windows, and tracks the open ones. A window is identified by its end.

import { floorTo, isoText } from "./calendar.js";
import { rejection } from "./errors.js";
import { getPane, panes } from "./state.js";
import { TimerQueue } from "./timers.js";

const SECONDS_IN = { d: 86_400, h: 3600, m: 60, s: 1 };

/** Such as `4m 10s`. */
function durationText(milliseconds) {
  if (milliseconds < 1000) return milliseconds > 0 ? `${milliseconds}ms` : "0s";
  let seconds = Math.ceil(milliseconds / 1000);
  const parts = [];
  for (const unit in SECONDS_IN) {
    if (seconds >= SECONDS_IN[unit]) parts.push(Math.floor(seconds / SECONDS_IN[unit]) + unit);
    seconds %= SECONDS_IN[unit];
  }
  return parts.join(" ");
}

export class Windows {
  #closeTimers = new TimerQueue();
  #scheduled = new Set();

  /**
   * With `isSliced`, a pane holds one slide of time, and a window merges several panes. Otherwise a pane is a window.
   * Every window that ends at or before `closedUntil` is closed. A rollback of the watermark lowers `closedUntil`, but
   * never below `finalUntil` (stored as `sureUntil`), and the windows in `reported` stay closed.
   */
  constructor({ size, slide, lateness, isSliced, closedUntil = -Infinity, sureUntil = -Infinity, reported = [] }) {
    Object.assign(this, { size, slide, lateness, isSliced, closedUntil, reported: new Set(reported) });
    this.finalUntil = sureUntil;
    for (const name of panes.keys()) if (typeof name === "number") this.#scheduleWindowsOf(name);
  }

  /** The watermark at which the next window closes. */
  get next() {
    return this.#closeTimers.next + this.lateness;
  }

  /** The end of the first window that ends after a time. */
  endAfter(time) {
    return floorTo(time - this.size, this.slide) + this.slide + this.size;
  }

  isLate(time) {
    const first = this.endAfter(time);
    if (first <= this.closedUntil) return true;
    if (this.reported.size === 0) return false;
    for (let end = first; end <= time + this.size; end += this.slide) if (this.reported.has(end)) return true;
    return false;
  }

  /** Why a late record is a reject. It is late by the time that the watermark has moved since its window closed. */
  lateError(time, watermark) {
    const end = this.endAfter(time);
    const closed = `its window closed at ${isoText(end).slice(11, 19)}`;
    const by = watermark - this.lateness - end;
    if (by < 0) return rejection(`late: ${closed}, and has been reported.`);
    const advice = `Raise window.lateness (now ${durationText(this.lateness)}) to accept such records.`;
    return rejection(`late by ${durationText(Math.max(by, 1000))}: ${closed}. ${advice}`);
  }

  /** Calls `visit(pane)` for each open pane that contains a time. */
  forEachPane(time, visit) {
    const last = floorTo(time, this.slide);
    const first = this.isSliced ? last : this.endAfter(time) - this.size;
    for (let start = first; start <= last; start += this.slide) {
      if (start + this.size <= this.closedUntil) continue;
      if (this.reported.size > 0 && !this.isSliced && this.reported.has(start + this.size)) continue;
      const pane = panes.get(start) ?? this.#openPane(start);
      pane.window ??= this.windowStarting(start);
      visit(pane);
    }
  }

  /** Opens the windows of another key group's record, so that all groups report the same windows. */
  openPanesFor(time) {
    const first = this.endAfter(time) - this.size;
    const last = floorTo(time, this.slide);
    if (!panes.has(last) || !(this.isSliced || panes.has(first))) this.forEachPane(time, () => {});
  }

  #openPane(start) {
    this.#scheduleWindowsOf(start);
    return getPane(start);
  }

  #scheduleWindowsOf(start) {
    const last = start + this.size;
    for (let end = this.isSliced ? start + this.slide : last; end <= last; end += this.slide) this.schedule(end);
  }

  /** Sets a timer to close a window, even if no record falls in it. */
  schedule(end) {
    if (end <= this.closedUntil || this.#scheduled.has(end)) return;
    this.#scheduled.add(end);
    this.#closeTimers.add(end, end);
  }

  windowStarting(start) {
    return Object.freeze({ start, end: start + this.size });
  }

  panesOf({ start, end }) {
    if (this.reported.has(end)) return [];
    const found = [];
    for (let slice = start; slice < (this.isSliced ? end : start + 1); slice += this.slide) {
      if (panes.has(slice)) found.push(panes.get(slice));
    }
    return found;
  }

  /** The open windows that hold any state, by their end. */
  open() {
    const windows = [...this.#scheduled].sort((a, b) => a - b).map((end) => this.windowStarting(end - this.size));
    return windows.filter((window) => this.panesOf(window).some((pane) => pane.cells.size > 0));
  }

  /** Calls `report(window)` for each window that ends at or before a time, in order, and frees its state. */
  closeUntil(time, report) {
    while (this.#closeTimers.next <= time) {
      const { time: end } = this.#closeTimers.take();
      this.#scheduled.delete(end);
      this.closedUntil = end;
      report(this.windowStarting(end - this.size));
      panes.delete(end - this.size);
    }
    this.closedUntil = Math.max(this.closedUntil, time);
  }

  /** Ensures that a window is not reported again, even if the watermark that closed it is rolled back. */
  markClosed(window, isProvisional) {
    if (!isProvisional) {
      this.finalUntil = window.end;
      for (const end of this.reported) if (end <= window.end) this.reported.delete(end);
    } else if (this.panesOf(window).length > 0) {
      this.reported.add(window.end);
    }
  }

  /**
   * Reopens the unreported windows after a watermark that was rolled back. If the system clock was set back to
   * `wallTime`, the windows that it reported before their time are reopened too, or the records to come would be late.
   */
  reopenAfter(watermark, wallTime = Infinity) {
    const dueUntil = wallTime - this.lateness;
    this.finalUntil = Math.min(this.finalUntil, dueUntil);
    for (const end of this.reported) if (end > dueUntil) this.reported.delete(end);
    this.closedUntil = Math.min(this.closedUntil, Math.max(watermark - this.lateness, this.finalUntil));
  }

  save() {
    const { size, slide, lateness, isSliced, closedUntil, finalUntil, reported } = this;
    return { size, slide, lateness, isSliced, closedUntil, sureUntil: finalUntil, reported };
  }
}
