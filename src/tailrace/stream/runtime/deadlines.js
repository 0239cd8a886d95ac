// What falls due as the stream's time moves on.

import { compareKeys } from "./keys.js";
import { ABSENT, paneNamed } from "./panes.js";
import { turn } from "./turn.js";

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

/**
 * Finds the keys that nothing has touched for a span of time. A key's times may run ahead of the stream's, so each key
 * has its stretches of activity, as `[from, to, from, to …]`, and a gap is judged when the stream's time gets there.
 */
export class IdleTimers {
  #deadlines = new Deadlines();

  constructor(name, span) {
    this.stretches = paneNamed(name);
    this.span = span;
    for (const { key, state } of this.stretches.cells.values()) this.#deadlines.add(state[0], key);
  }

  get next() {
    return this.#deadlines.next;
  }

  isIdleAt(key, time) {
    return this.stretches.get(key)?.at(-1) + this.span <= time;
  }

  /** Whether the key was touched less than a span before or after a time. */
  isNear(key, time) {
    return this.stretches.get(key)?.some((edge) => Math.abs(time - edge) < this.span) ?? false;
  }

  /** Tells whether the time is in the key's first stretch. A deadline is left alone until it comes up. */
  touch(key, time) {
    const edges = this.stretches.get(key) ?? [];
    let i = edges.length;
    while (i > 0 && edges[i - 2] > time) i -= 2;
    const joinsEarlier = i > 0 && time - edges[i - 1] < (this.span || 1);
    const joinsLater = edges[i] - time < this.span;
    if (joinsEarlier && joinsLater) edges.splice(i - 1, 2);
    else if (joinsEarlier) edges[i - 1] = Math.max(edges[i - 1], time);
    else if (joinsLater) edges[i] = time;
    else edges.splice(i, 0, time, time);
    this.stretches.set(key, edges);
    if (i === 0 && !joinsLater) this.#deadlines.add(time + this.span, this.stretches.cell(key).key);
    return time <= edges[1];
  }

  /** Calls `onIdle(key, last, hasReturned)` at each gap, and `onActive(key, from)` at least once in a later stretch. */
  expire(now, onIdle, onActive) {
    while (this.next <= now) {
      const { time, key } = this.#deadlines.take();
      const edges = this.stretches.get(key);
      if (!edges) continue;
      turn.time = time;
      const [from, to, ...later] = edges;
      if (from <= time) onActive?.(key, from);
      if (to + this.span > time) {
        this.#deadlines.add(from > time ? from : to + this.span, key);
        continue;
      }
      this.stretches.set(key, later.length > 0 ? later : ABSENT);
      if (later.length > 0) this.#deadlines.add(later[0], key);
      onIdle(key, to, later.length > 0);
    }
  }
}
