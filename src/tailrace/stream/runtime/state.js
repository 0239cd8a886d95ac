// Keyed state and its checkpoints. A pane holds one cell for each key. Without windows there is one pane, and otherwise
// one for each window or slice. Timers and alerts use panes too, so that one checkpoint covers everything.

import { kindOf, RejectError } from "./errors.js";
import { nativeParse, nativeStringify } from "./json.js";
import { decode, detached, encode } from "./values.js";

/** The state of a cell that is about to be removed, or has been. */
export const ABSENT = Symbol("absent");

class Cell {
  state = ABSENT;
  /** Whether the state has changed since the last tick. */
  isChanged = false;
  isDirty = false;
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
  /** The cells that have changed since the last checkpoint. */
  dirty = [];
  /** The frozen `{start, end}` that a script sees. Freezing one for each record would be slow. */
  window = undefined;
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
    this.markDirty(cell);
  }

  delete(key) {
    if (this.cells.has(key)) this.set(key, ABSENT);
  }

  /** Queues a cell for the next checkpoint, and removes it from the pane if it has no state. */
  markDirty(cell) {
    if (cell.state === ABSENT) this.cells.delete(cell.key);
    if (!cell.isDirty) this.dirty.push(cell);
    cell.isDirty = true;
  }

  /** The order is cached between calls, so that a tick has to sort only the new keys. */
  sortedCells() {
    const cells = (this.#ordered ?? [...this.cells.values()]).filter((cell) => cell.state !== ABSENT);
    this.#ordered = cells.sort(byKey);
    return [...cells];
  }
}

const byKey = (a, b) => compareKeys(a.key, b.key);

/** All panes. A window's or slice's pane is keyed by its start time, and any other by its name. */
export const panes = new Map();

const holdsStates = (name) => name === "states" || typeof name === "number";

/** How many states the script has: one for each key, in each open window or slice. */
export function countStates() {
  let count = 0;
  for (const [name, pane] of panes) if (holdsStates(name)) count += pane.cells.size;
  return count;
}

export function getPane(name) {
  if (!panes.has(name)) panes.set(name, new Pane());
  return panes.get(name);
}

/** Validates a key. Returns `5` for `5n`, so that an integer is the same key as a number and as a BigInt. */
export function checkedKey(key) {
  if (typeof key === "string" || typeof key === "boolean" || Number.isFinite(key)) return key;
  if (typeof key === "bigint") return Number.isSafeInteger(Number(key)) ? Number(key) : key;
  const advice = typeof key === "object" && key !== null ? ". Join its parts into one text" : "";
  throw new TypeError(`mapKey is ${typeof key === "number" ? key : kindOf(key)}; it must be text or a number${advice}`);
}

const TYPE_ORDER = { boolean: 0, number: 1, bigint: 1, string: 2 };

export function compareKeys(a, b) {
  const byRank = typeof a === typeof b ? 0 : TYPE_ORDER[typeof a] - TYPE_ORDER[typeof b];
  return byRank || (a < b ? -1 : a > b ? 1 : 0);
}

const CHECKPOINT_FORMAT = 2;
const CELLS_PER_LINE = 10_000;

// A cell is stored as its key, its flags, its state unless it is removed, and its last value if it has one.
const REMOVED = 1;
const CHANGED = 2;
const HAS_LAST_VALUE = 4;

/** Yields a checkpoint's lines of JSON: a header, and then each pane's cells, either all or only the dirty ones. */
export function* saveCheckpoint(operatorState, isFull) {
  yield nativeStringify({ format: CHECKPOINT_FORMAT, panes: [...panes.keys()], stream: encode(operatorState) });
  for (const [name, pane] of panes) {
    const cells = isFull ? [...pane.cells.values()] : pane.dirty;
    for (let start = 0; start < cells.length; start += CELLS_PER_LINE) {
      const row = [name];
      for (const cell of cells.slice(start, start + CELLS_PER_LINE)) saveCell(cell, row);
      yield `\n${nativeStringify(row)}`;
    }
    for (const cell of pane.dirty) cell.isDirty = false;
    pane.dirty = [];
  }
}

const SAMPLED_CELLS = 500;

/** About how long the script's states, and the timers and alerts, are in a full checkpoint. Each pane is sampled. */
export function estimateSavedBytes() {
  const bytes = { states: 0, others: 0 };
  for (const [name, { cells }] of panes) {
    const kind = holdsStates(name) ? "states" : "others";
    const stride = Math.ceil(cells.size / SAMPLED_CELLS);
    let index = 0;
    for (const cell of cells.values()) if (index++ % stride === 0) bytes[kind] += stride * savedLength(cell);
  }
  return { ...bytes, perState: Math.ceil(bytes.states / Math.max(countStates(), 1)) };
}

function savedLength(cell) {
  const row = [];
  try {
    saveCell(cell, row);
  } catch {
    // A large state may hold what cannot be saved until it is next validated.
  }
  return nativeStringify(row).length;
}

function saveCell({ key, state, isChanged, lastValue }, row) {
  if (state === ABSENT) return row.push(encode(key), REMOVED);
  row.push(encode(key), (isChanged ? CHANGED : 0) | (lastValue === undefined ? 0 : HAS_LAST_VALUE), encode(state));
  if (lastValue !== undefined) row.push(lastValue);
}

/** Applies a checkpoint to the panes, and returns the operator's state from its header. */
export function loadCheckpoint(text) {
  const [headerLine, ...lines] = text.split("\n");
  const header = nativeParse(headerLine);
  if (header.format > CHECKPOINT_FORMAT) {
    throw new RejectError("the saved state comes from a later Tailrace. Upgrade, or start afresh with --reset-state.");
  }
  const kept = new Set(header.panes);
  for (const name of panes.keys()) if (!kept.has(name)) panes.delete(name);
  for (const name of kept) getPane(name); // even an empty pane keeps its window open
  for (const line of lines) loadCells(nativeParse(line));
  return decode(header.stream);
}

function loadCells(row) {
  const pane = getPane(row[0]);
  for (let i = 1; i < row.length; ) {
    const key = decode(row[i++]);
    const flags = row[i++];
    if (flags & REMOVED) {
      pane.cells.delete(key);
    } else {
      const cell = pane.cell(key);
      cell.state = decode(row[i++]);
      cell.isChanged = Boolean(flags & CHANGED);
      cell.lastValue = flags & HAS_LAST_VALUE ? row[i++] : undefined;
    }
  }
}
