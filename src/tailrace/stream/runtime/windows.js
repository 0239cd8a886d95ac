// Which windows a time falls in, and which are still open. A window is known by its end.

import { floorTo } from "./calendar.js";
import { Deadlines } from "./deadlines.js";
import { paneNamed, panes } from "./panes.js";

export class Windows {
  #due = new Deadlines();
  #expected = new Set();

  /**
   * With `isSliced`, a pane holds one slide's worth of time, and a window is several of them merged. Else a pane is a
   * window. Every window that ends at or before `closedUntil` is closed. That may go back, but never past `sureUntil`,
   * and the windows in `reported` stay closed if it does.
   */
  constructor({ size, slide, lateness, isSliced, closedUntil = -Infinity, sureUntil = -Infinity, reported = [] }) {
    Object.assign(this, { size, slide, lateness, isSliced, closedUntil, sureUntil, reported: new Set(reported) });
    for (const name of panes.keys()) if (typeof name === "number") this.#expectWindowsOf(name);
  }

  /** The stream's time at which the next window closes. */
  get next() {
    return this.#due.next + this.lateness;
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

  /** Calls `visit(pane, start)` for each pane in which a time still counts. */
  forEachPane(time, visit) {
    const last = floorTo(time, this.slide);
    const first = this.isSliced ? last : this.endAfter(time) - this.size;
    for (let start = first; start <= last; start += this.slide) {
      if (start + this.size <= this.closedUntil) continue;
      if (this.reported.size > 0 && !this.isSliced && this.reported.has(start + this.size)) continue;
      if (!panes.has(start)) this.#expectWindowsOf(start);
      visit(paneNamed(start), start);
    }
  }

  /** Open the windows of another key group's record, since they decide how far a first time moves the clock. */
  hold(time) {
    const first = this.endAfter(time) - this.size;
    const last = floorTo(time, this.slide);
    if (!panes.has(last) || !(this.isSliced || panes.has(first))) this.forEachPane(time, () => {});
  }

  #expectWindowsOf(start) {
    const last = start + this.size;
    for (let end = this.isSliced ? start + this.slide : last; end <= last; end += this.slide) this.expect(end);
  }

  /** Have a window close in its turn, even if no record falls in it. */
  expect(end) {
    if (end <= this.closedUntil || this.#expected.has(end)) return;
    this.#expected.add(end);
    this.#due.add(end, end);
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
    const windows = [...this.#expected].sort((a, b) => a - b).map((end) => this.windowStarting(end - this.size));
    return windows.filter((window) => this.panesOf(window).some((pane) => pane.cells.size > 0));
  }

  /** Calls `report(window)` for each window that ends at or before a time, in order, and frees its state. */
  closeUntil(time, report) {
    while (this.#due.next <= time) {
      const { time: end } = this.#due.take();
      this.#expected.delete(end);
      this.closedUntil = end;
      report(this.windowStarting(end - this.size));
      panes.delete(end - this.size);
    }
    this.closedUntil = Math.max(this.closedUntil, time);
  }

  /** See to it that a window is not reported again, even if the time that closed it is taken back. */
  noteClosed(window, isInDoubt) {
    if (!isInDoubt) {
      this.sureUntil = window.end;
      for (const end of this.reported) if (end <= window.end) this.reported.delete(end);
    } else if (this.panesOf(window).length > 0) {
      this.reported.add(window.end);
    }
  }

  /** Take back the closing of the windows that end after a time, as far as nothing has been reported of them. */
  reopenAfter(time) {
    this.closedUntil = Math.min(this.closedUntil, Math.max(time, this.sureUntil));
  }

  save() {
    const { size, slide, lateness, isSliced, closedUntil, sureUntil, reported } = this;
    return { size, slide, lateness, isSliced, closedUntil, sureUntil, reported };
  }
}
