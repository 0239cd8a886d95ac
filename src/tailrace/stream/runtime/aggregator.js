// The aggregator calls the script's stateful functions (`update` or `fold`, `merge`, `checkEmit`) inside transactions.

import { marker, RejectError } from "./errors.js";
import { parseExact, recordText } from "./json.js";
import { output } from "./output.js";
import { ABSENT, checkedKey, compareKeys, Pane } from "./state.js";
import { Transaction } from "./transaction.js";
import { areEqual, copy } from "./values.js";

const countOne = (_key, count) => (count ?? 0) + 1;
const addCounts = (a, b) => a + b;

/** One line of JSON for a record or its JSON text. */
export const emissionText = (record, producer) =>
  recordText(typeof record === "string" ? parseExact(record) : record, producer);

export class Aggregator {
  /** The context that `emit`, `store` and `reset` act on while the script runs. */
  pane = null;
  key = null;
  window = undefined;
  /** Whether the latest check has changed a state, or has opened one that it could change. */
  hasOpenedState = false;

  constructor(script, { maxKeys, isRepeatable, provided, alerts }) {
    this.fold = script.fold;
    this.update = script.update ?? countOne;
    this.merge = script.merge ?? (script.update ? null : addCounts);
    this.checkEmit = script.map && script.checkEmit;
    this.usesEmit = provided.has("emit");
    /** Whether keys are checked at all: by `checkEmit`, or by the default for a script without `emit` or `silence`. */
    this.hasChecks = Boolean(script.map && (script.checkEmit || !(this.usesEmit || alerts?.silence)));
    this.mustReturnState = provided.isDisjointFrom(new Set(["emit", "store", "reset", "_map"]));
    this.keepsLastValue = provided.has("mapValueJson");
    this.transaction = new Transaction(maxKeys, isRepeatable ? (...update) => this.#replayUpdate(...update) : null);
  }

  /** Folds a value into a key's state, within the current transaction. */
  add(pane, window, key, value) {
    this.pane = pane;
    this.window = window;
    this.key = key;
    const { fold, update } = this;
    if (fold) {
      fold(key, value);
      return;
    }
    const cell = this.transaction.openForUpdate(pane, key, value);
    if (cell.state === ABSENT) cell.state = null;
    const returned = update(key, cell.state, value);
    if (cell.state !== ABSENT && returned !== undefined) cell.state = returned;
    else if (cell.state === null && this.mustReturnState) throw new TypeError("update must return the new state");
  }

  #replayUpdate(key, state, value) {
    const { update } = this;
    const logged = output.log.length;
    const returned = update(key, state, value);
    output.log.length = logged;
    return returned === undefined ? state : returned;
  }

  /** Commits the transaction. Returns what the script emitted during it, or null. */
  commit() {
    const { transaction } = this;
    transaction.commit();
    return transaction.emitted.length > 0 ? transaction.emitted.splice(0) : null;
  }

  rollBack() {
    this.transaction.rollBack();
  }

  emit(text) {
    this.transaction.emitted.push({ text, key: this.key, window: this.window });
  }

  /** A key's cell, enlisted in the transaction so that the script may change its state. */
  open(key) {
    this.hasOpenedState = true;
    return this.transaction.open(this.currentPane(), checkedKey(key));
  }

  currentPane() {
    if (!this.pane) throw new TypeError("state is available only in update, fold and checkEmit");
    return this.pane;
  }

  hasState(key) {
    return this.currentPane().get(checkedKey(key)) !== undefined;
  }

  getState(key) {
    return this.hasState(key) ? this.open(key).state : null;
  }

  setState(key, state) {
    this.open(key).state = state ?? null;
  }

  deleteState(key) {
    const existed = this.hasState(key);
    if (existed) this.open(key).state = ABSENT;
    return existed;
  }

  keys() {
    return Iterator.from(this.currentPane().sortedCells()).map((cell) => cell.key);
  }

  entries() {
    return this.keys().map((key) => [key, this.getState(key)]);
  }

  /**
   * Merges a window's slices into one pane. A key whose states cannot be merged is left out and passed to `onError`.
   */
  merged(slices, onError) {
    const mergedPane = new Pane();
    const parts = new Map();
    for (const slice of slices) {
      for (const cell of slice.cells.values()) parts.get(cell.key)?.push(cell) ?? parts.set(cell.key, [cell]);
    }
    for (const key of [...parts.keys()].sort(compareKeys)) {
      try {
        this.mergedCell(parts.get(key), mergedPane);
      } catch (error) {
        onError(key, error);
      }
    }
    marker.leave();
    return mergedPane;
  }

  /** Merges one key's cells from several slices. */
  mergedCell(cells, pane = new Pane()) {
    const { merge } = this;
    marker.enterCheck();
    let state = ABSENT;
    for (const cell of cells) {
      if (cell.history) this.transaction.validate(cell);
      state = state === ABSENT ? copy(cell.state) : merge(state, copy(cell.state));
      if (state === undefined) throw new RejectError("merge returned nothing; it must return the merged state");
    }
    return Object.assign(pane.cell(cells[0].key), { state });
  }

  /** Runs `checkEmit` for a cell and undoes what it did. Returns what it emitted. */
  tryCheck(cell, window) {
    try {
      this.check(cell, window);
      return this.transaction.emitted;
    } finally {
      this.rollBack();
    }
  }

  /** Runs `checkEmit` for a cell, within the current transaction. */
  check(cell, window) {
    const { checkEmit } = this;
    if (cell.history) this.transaction.validate(cell);
    const { pane, key, state: before } = cell;
    this.pane = pane;
    this.key = key;
    this.window = window;
    this.hasOpenedState = false;
    marker.enterCheck();
    if (!checkEmit) {
      if (window || cell.isChanged) this.emit(recordText({ key, value: before, ...window }, "update"));
      return;
    }
    if (this.keepsLastValue) globalThis.mapValueJson = cell.lastValue ?? null;
    const state = copy(before);
    const returned = checkEmit(key, state, window);
    if (returned !== null && returned !== undefined && returned !== false) {
      this.emit(emissionText(returned, "checkEmit"));
    }
    if (!window && !cell.isOpen && !areEqual(state, before)) this.open(key).state = state;
  }
}
