// A step changes all the states that it touches, or none of them.
//
// The script works on a copy of a state. Copying a large one for every record would take quadratic time, so `update`
// changes those in place, and the cell keeps a history: an older copy, and the values folded in since. To undo a step
// is then to fold them in again. A new history starts once the old one is as long as the state is large.

import { Refusal } from "./errors.js";
import { output } from "./output.js";
import { ABSENT, countStates } from "./panes.js";
import { copy, isPrimitive, measure } from "./values.js";

const LARGE_STATE = 12;

export class Transaction {
  // Stacks with a height of their own: emptying an array for each record would free and allocate it each time.
  #cells = [];
  #before = [];
  #height = 0;
  /** At least this many more states fit under `maxKeys`. Those that have gone are counted when it runs out. */
  #room = 0;
  emitted = [];

  /** `replay(key, state, value)` repeats an update. It is null if that might not give the same state again. */
  constructor(maxKeys, replay) {
    this.maxKeys = maxKeys;
    this.replay = replay;
  }

  /** A key's cell, with a state that the script may change. */
  open(pane, key) {
    const cell = this.#enlist(pane, key);
    if (cell.history) cell.history.room = 0;
    return cell;
  }

  openForUpdate(pane, key, value) {
    const cell = this.#enlist(pane, key);
    cell.history?.values.push(copy(value));
    return cell;
  }

  #enlist(pane, key) {
    let cell = pane.cells.get(key);
    if (cell?.isOpen) return cell;
    if (!cell) this.#takeRoom();
    cell ??= pane.cell(key);
    cell.isOpen = true;
    this.#cells[this.#height] = cell;
    this.#before[this.#height++] = cell.state;
    if (typeof cell.state === "object" && !cell.history) cell.state = copy(cell.state);
    return cell;
  }

  #takeRoom() {
    if (this.#room <= 0) this.#room = this.maxKeys - countStates();
    if (this.#room-- > 0) return;
    throw new Refusal(`there are ${this.maxKeys} keys already; raise max_keys, or set ttl to forget idle ones`);
  }

  /** Throws, with nothing committed, if a state holds what cannot be saved. */
  commit() {
    let sizes = null;
    for (let i = 0; i < this.#height; i++) {
      const { state, history } = this.#cells[i];
      if (isPrimitive(state) || state === ABSENT || history?.values.length < history?.room) continue;
      const size = history ? this.settle(this.#cells[i]) : measure(state);
      if (size > LARGE_STATE && this.replay && this.#before[i] !== ABSENT) sizes = { ...sizes, [i]: size };
    }
    for (let i = 0; i < this.#height; i++) {
      const cell = this.#cells[i];
      // A new state may be one of the script's own globals.
      if (!this.replay && this.#before[i] === ABSENT && typeof cell.state === "object") cell.state = copy(cell.state);
      if (cell.history || sizes?.[i]) keepHistory(cell, sizes?.[i]);
      cell.isOpen = false;
      cell.isFresh = true;
      cell.pane.changed(cell);
    }
    this.#height = 0;
  }

  /** Measures a state with a history. If it holds what cannot be saved, it is made again without the values at fault. */
  settle(cell) {
    try {
      return measure(cell.state);
    } catch {
      const { key, history } = cell;
      const emitted = this.emitted.length;
      Object.assign(cell, { state: history.base, history: null });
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
    const opened = this.#cells.slice(0, this.#height);
    const states = opened.map((cell, i) => (cell.history ? this.#replayed(cell) : this.#before[i]));
    opened.forEach((cell, i) => {
      Object.assign(cell, { state: states[i], history: null, isOpen: false });
      if (cell.state === ABSENT) cell.pane.cells.delete(cell.key);
    });
    this.#height = 0;
    this.emitted = [];
  }

  #replayed({ key, history }) {
    const values = history.values.slice(0, history.committed);
    return values.reduce((state, value) => this.replay(key, state, value), history.base);
  }
}

function keepHistory(cell, size) {
  if (size) {
    cell.history = { base: cell.state, values: [], committed: 0, room: size };
    cell.state = copy(cell.state);
  } else if (cell.history.values.length < cell.history.room && typeof cell.state === "object") {
    cell.history.committed = cell.history.values.length;
  } else {
    cell.history = null;
  }
}
