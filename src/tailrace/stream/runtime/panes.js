// Where state is kept. A pane holds a cell for each key: there is one pane without windows, and else one for each
// window or slice of time. Timers and alerts keep theirs in panes too, so that one checkpoint covers everything.

import { compareKeys } from "./keys.js";
import { detached } from "./values.js";

/** The state of a cell that is about to be removed, or has been. */
export const ABSENT = Symbol("absent");

class Cell {
  state = ABSENT;
  /** Whether it has changed since the last tick. */
  isFresh = false;
  isUnsaved = false;
  /** For `mapValueJson`. */
  lastValue = undefined;
  /** See transaction.js. */
  history = null;
  isOpen = false;

  constructor(pane, key) {
    this.pane = pane;
    this.key = key;
  }
}

export class Pane {
  cells = new Map();
  unsaved = [];
  #ordered = null;

  cell(key) {
    let cell = this.cells.get(key);
    if (!cell) {
      cell = new Cell(this, detached(key));
      this.cells.set(cell.key, cell);
      this.#ordered?.push(cell);
    }
    return cell;
  }

  get(key) {
    const state = this.cells.get(key)?.state;
    return state === ABSENT ? undefined : state;
  }

  set(key, state) {
    const cell = this.cell(key);
    cell.state = state;
    this.changed(cell);
  }

  delete(key) {
    if (this.cells.has(key)) this.set(key, ABSENT);
  }

  /** Note a cell for the next checkpoint, and remove it if it has no state. */
  changed(cell) {
    if (cell.state === ABSENT) this.cells.delete(cell.key);
    if (!cell.isUnsaved) this.unsaved.push(cell);
    cell.isUnsaved = true;
  }

  /** The cells by key. The order is kept from call to call, so that a tick sorts only what is new. */
  inOrder() {
    const cells = (this.#ordered ?? [...this.cells.values()]).filter((cell) => cell.state !== ABSENT);
    this.#ordered = cells.sort(byKey);
    return [...cells];
  }
}

export const byKey = (a, b) => compareKeys(a.key, b.key);

/** Each pane by its name, or by the time at which it starts. */
export const panes = new Map();

/** How many states the script has: one for each key, in each open window or slice. */
export function countStates() {
  let count = 0;
  for (const [name, pane] of panes) if (name === "states" || typeof name === "number") count += pane.cells.size;
  return count;
}

export function paneNamed(name) {
  if (!panes.has(name)) panes.set(name, new Pane());
  return panes.get(name);
}
