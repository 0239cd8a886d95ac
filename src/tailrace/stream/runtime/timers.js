// Event-time timers, which fire as the watermark advances.

import { resultOrder } from "./output.js";
import { ABSENT, compareKeys, getPane } from "./state.js";

const isBefore = (a, b) => (a.time - b.time || compareKeys(a.key, b.key)) < 0;

/** A priority queue of keys, ordered by time and then by key: a binary heap. */
export class TimerQueue {
  #heap = [];

  get next() {
    return this.#heap.length > 0 ? this.#heap[0].time : Infinity;
  }

  add(time, key) {
    const heap = this.#heap;
    const item = { time, key };
    let index = heap.length;
    for (; index > 0 && isBefore(item, heap[(index - 1) >> 1]); index = (index - 1) >> 1) {
      heap[index] = heap[(index - 1) >> 1];
    }
    heap[index] = item;
  }

  /** Removes the items up to a time, and returns their keys. */
  takeKeys(until) {
    const keys = [];
    while (this.next <= until) keys.push(this.take().key);
    return keys;
  }

  take() {
    const heap = this.#heap;
    const [first] = heap;
    const last = heap.pop();
    let index = 0;
    for (let child = 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && isBefore(heap[child + 1], heap[child])) child++;
      if (!isBefore(heap[child], last)) break;
      heap[index] = heap[child];
      index = child;
    }
    if (heap.length > 0) heap[index] = last;
    return first;
  }
}

/**
 * Detects keys that have been inactive for `timeout`. A key's times may be ahead of the watermark, so each key keeps
 * its sessions of activity, as `[from, to, from, to …]`. A gap between sessions fires when the watermark reaches it.
 */
export class IdleTimers {
  #queue = new TimerQueue();

  constructor(name, timeout) {
    this.sessions = getPane(name);
    this.timeout = timeout;
    for (const { key, state } of this.sessions.cells.values()) this.#queue.add(state[0], key);
  }

  get next() {
    return this.#queue.next;
  }

  /** When a key becomes idle, unless it is active again by then. NaN for a key that is not known. */
  idleFrom(key) {
    return this.sessions.get(key)?.at(-1) + this.timeout;
  }

  /** The start of a key's first session, or undefined. */
  activeFrom(key) {
    return this.sessions.get(key)?.[0];
  }

  /** Makes `expire` look at an active key when the watermark reaches a time. */
  wakeAt(time, key) {
    this.#queue.add(time, this.sessions.cell(key).key);
  }

  /** Records activity, and returns whether it starts the key's first session. Queued timers are moved only when due. */
  touch(key, time) {
    const bounds = this.sessions.get(key);
    if (!bounds) return this.#startFirstSession(key, time);
    let i = bounds.length;
    while (i > 0 && bounds[i - 2] > time) i -= 2;
    const joinsEarlier = i > 0 && time - bounds[i - 1] < (this.timeout || 1);
    const joinsLater = bounds[i] - time < this.timeout;
    if (joinsEarlier && joinsLater) bounds.splice(i - 1, 2);
    else if (joinsEarlier) bounds[i - 1] = Math.max(bounds[i - 1], time);
    else if (joinsLater) bounds[i] = time;
    else bounds.splice(i, 0, time, time);
    this.sessions.set(key, bounds);
    if (i === 0 && !joinsLater) this.#queue.add(time + this.timeout, this.sessions.cell(key).key);
    return time === bounds[0];
  }

  /** An array literal has no spare capacity, which would be a third of the memory that a key's timer takes. */
  #startFirstSession(key, time) {
    this.sessions.set(key, [time, time]);
    this.#queue.add(time + this.timeout, this.sessions.cell(key).key);
    return true;
  }

  /** Calls `onIdle(key, last, hasReturned)` at each gap, and `onActive(key, from)` at least once in a later session. */
  expire(now, onIdle, onActive) {
    while (this.next <= now) {
      const { time, key } = this.#queue.take();
      const bounds = this.sessions.get(key);
      if (!bounds) continue;
      resultOrder.time = time;
      const [from, to, ...later] = bounds;
      if (from <= time) onActive?.(key, from);
      if (to + this.timeout > time) {
        this.#queue.add(from > time ? from : to + this.timeout, key);
        continue;
      }
      this.sessions.set(key, later.length > 0 ? later : ABSENT);
      if (later.length > 0) this.#queue.add(later[0], key);
      onIdle(key, to, later.length > 0);
    }
  }
}
