// What falls due as the stream's time moves on.

import { compareKeys } from "./keys.js";
import { paneNamed } from "./panes.js";

const isBefore = (a, b) => (a.time - b.time || compareKeys(a.key, b.key)) < 0;

/** Keys in the order of their times: a binary heap. */
export class Deadlines {
  #heap = [];

  get next() {
    return this.#heap.length > 0 ? this.#heap[0].time : Infinity;
  }

  add(time, key) {
    const heap = this.#heap;
    const item = { time, key };
    let place = heap.length;
    for (; place > 0 && isBefore(item, heap[(place - 1) >> 1]); place = (place - 1) >> 1) {
      heap[place] = heap[(place - 1) >> 1];
    }
    heap[place] = item;
  }

  take() {
    const heap = this.#heap;
    const [first] = heap;
    const last = heap.pop();
    let place = 0;
    for (let child = 1; child < heap.length; child = 2 * place + 1) {
      if (child + 1 < heap.length && isBefore(heap[child + 1], heap[child])) child++;
      if (!isBefore(heap[child], last)) break;
      heap[place] = heap[child];
      place = child;
    }
    if (heap.length > 0) heap[place] = last;
    return first;
  }
}

/** Finds the keys that nothing has touched for a span of time. */
export class IdleTimers {
  #deadlines = new Deadlines();

  constructor(name, span) {
    this.lastTouched = paneNamed(name);
    this.span = span;
    for (const { key, state } of this.lastTouched.cells.values()) this.#deadlines.add(state + span, key);
  }

  get next() {
    return this.#deadlines.next;
  }

  /** This is called for each record, so it leaves a key's deadline alone until that comes up. */
  touch(key, time) {
    const last = this.lastTouched.get(key);
    if (last >= time) return;
    this.lastTouched.set(key, time);
    if (last === undefined) this.#deadlines.add(time + this.span, this.lastTouched.cell(key).key);
  }

  expire(now, onIdle) {
    while (this.next <= now) {
      const { time, key } = this.#deadlines.take();
      const last = this.lastTouched.get(key);
      if (last + this.span > time) {
        this.#deadlines.add(last + this.span, key);
      } else {
        this.lastTouched.delete(key);
        onIdle(key, last);
      }
    }
  }
}
