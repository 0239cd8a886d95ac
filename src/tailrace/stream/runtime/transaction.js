// A transaction makes one step atomic: the step changes all the states that it touches, or none of them.
//
// The script works on a copy of a state. Copying a large state for every record would take quadratic time, so `update`
// changes it in place, and the cell keeps a history: a snapshot, and the values folded in since. A rollback replays
// those values. A new snapshot is taken once the history has as many values as the state.

import { rejection } from "./errors.js";
import { output } from "./output.js";
import { ABSENT, countStates, panes } from "./state.js";
import { copy, isPrimitive, sizeOf } from "./values.js";

const LARGE_STATE = 12;
/** The levels of memory pressure, as in memory.py. */
const NO_NEW_KEYS = 1;
const NO_GROWTH = 2;

/** The rejection of a record that is not at fault itself. */
const noRoom = (message) => Object.assign(rejection(message), { isForLackOfRoom: true });

export class Transaction {
  // The open cells and their previous states. `#size` is kept apart, as emptying an array would reallocate it.
  #cells = [];
  #before = [];
  #size = 0;
  /** A lower bound on how many more states fit under `maxKeys`. The states are recounted when it reaches zero. */
  #freeKeys = 0;
  emitted = [];
  memoryPressure = 0;

  /** `replay(key, state, value)` repeats an update. It is null if `update` is not deterministic. */
  constructor(maxKeys, replay) {
    this.maxKeys = maxKeys;
    this.replay = replay;
  }

  /** A key's cell, with a state that the script may change. */
  open(pane, key) {
    const cell = this.#enlist(pane, key);
    if (cell.history) cell.history.capacity = 0;
    return cell;
  }

  openForUpdate(pane, key, value) {
    if (this.memoryPressure >= NO_GROWTH && typeof pane.get(key) !== "number") throw this.#memoryError(pane);
    const cell = this.#enlist(pane, key);
    cell.history?.values.push(copy(value));
    return cell;
  }

  #enlist(pane, key) {
    let cell = pane.cells.get(key);
    if (cell?.isOpen) return cell;
    if (!cell) this.#reserveKey(pane);
    cell ??= pane.cell(key);
    cell.isOpen = true;
    this.#cells[this.#size] = cell;
    this.#before[this.#size++] = cell.state;
    if (typeof cell.state === "object" && !cell.history) cell.state = copy(cell.state);
    return cell;
  }

  #reserveKey(pane) {
    if (this.memoryPressure >= NO_NEW_KEYS) throw this.#memoryError(pane);
    if (this.#freeKeys <= 0) this.#freeKeys = this.maxKeys - countStates();
    if (this.#freeKeys-- > 0) return;
    throw noRoom(`there are ${this.maxKeys} keys already; raise max_keys${howRoomIsFreed(pane)}`);
  }

  #memoryError(pane) {
    return noRoom(`the state has no more room in memory; raise memory_limit${howRoomIsFreed(pane)}`);
  }

  /** Throws, with nothing committed, if a state holds what cannot be saved. */
  commit() {
    let sizes = null;
    for (let i = 0; i < this.#size; i++) {
      const { state, history } = this.#cells[i];
      if (isPrimitive(state) || state === ABSENT || history?.values.length < history?.capacity) continue;
      const stateSize = history ? this.validate(this.#cells[i]) : sizeOf(state);
      if (stateSize > LARGE_STATE && this.replay && this.#before[i] !== ABSENT) sizes = { ...sizes, [i]: stateSize };
    }
    for (let i = 0; i < this.#size; i++) {
      const cell = this.#cells[i];
      // Copy a new state, because it may be an object that one of the script's globals refers to.
      if (!this.replay && this.#before[i] === ABSENT && typeof cell.state === "object") cell.state = copy(cell.state);
      if (cell.history || sizes?.[i]) updateHistory(cell, sizes?.[i]);
      cell.isOpen = false;
      cell.isChanged = true;
      cell.pane.markDirty(cell);
    }
    this.#size = 0;
  }

  /** Returns the size of a state with a history. One that cannot be saved is rebuilt without the offending values. */
  validate(cell) {
    try {
      return sizeOf(cell.state);
    } catch {
      const { key, history } = cell;
      const emitted = this.emitted.length;
      Object.assign(cell, { state: history.snapshot, history: null });
      for (const value of history.values) {
        try {
          cell.state = copy(this.replay(key, copy(cell.state), value));
        } catch (error) {
          output.rejectKey(key, { value }, error);
        }
      }
      this.emitted.length = emitted;
      return 0;
    }
  }

  rollBack() {
    const opened = this.#cells.slice(0, this.#size);
    const states = opened.map((cell, i) => (cell.history ? this.#replayed(cell) : this.#before[i]));
    opened.forEach((cell, i) => {
      Object.assign(cell, { state: states[i], history: null, isOpen: false });
      if (cell.state === ABSENT) cell.pane.cells.delete(cell.key);
    });
    this.#size = 0;
    this.emitted = [];
  }

  #replayed({ key, history }) {
    const values = history.values.slice(0, history.committed);
    return values.reduce((state, value) => this.replay(key, state, value), history.snapshot);
  }
}

/** `ttl` does not apply to the state in windows. */
const howRoomIsFreed = (pane) =>
  pane === panes.get("states") ? ", or set ttl to forget idle keys" : ". Each window frees its keys when it closes";

function updateHistory(cell, size) {
  if (size) {
    cell.history = { snapshot: cell.state, values: [], committed: 0, capacity: size };
    cell.state = copy(cell.state);
  } else if (cell.history.values.length < cell.history.capacity && typeof cell.state === "object") {
    cell.history.committed = cell.history.values.length;
  } else {
    cell.history = null;
  }
}
