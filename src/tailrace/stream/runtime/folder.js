// Calls the script's stateful functions, each call inside a transaction: `update` or `fold`, `merge` and `checkEmit`.

import { Refusal } from "./errors.js";
import { parseExact, recordText } from "./json.js";
import { checkedKey, compareKeys } from "./keys.js";
import { output } from "./output.js";
import { ABSENT, Pane } from "./panes.js";
import { steps } from "./steps.js";
import { Transaction } from "./transaction.js";
import { areEqual, copy } from "./values.js";

const countOne = (_key, count) => (count ?? 0) + 1;
const addCounts = (a, b) => a + b;

/** One line of JSON for a record or its JSON text. */
export const emissionText = (record, giver) =>
  recordText(typeof record === "string" ? parseExact(record) : record, giver);

export class Folder {
  /** What `emit`, `store` and `reset` refer to while the script runs. */
  pane = null;
  key = null;
  window = undefined;

  constructor(script, { maxKeys, isRepeatable, provided }) {
    this.fold = script.fold;
    this.update = script.update ?? countOne;
    this.merge = script.merge ?? (script.update ? null : addCounts);
    this.checkEmit = script.map && script.checkEmit;
    this.hasDefaultEmit = script.map && !script.checkEmit && !provided.has("emit");
    this.needsState = provided.isDisjointFrom(new Set(["emit", "store", "reset", "_map"]));
    this.keepsLastValue = provided.has("mapValueJson");
    this.transaction = new Transaction(maxKeys, isRepeatable ? (...update) => this.#repeat(...update) : null);
  }

  /** Fold a value into a key's state, as part of the transaction in hand. */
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
    else if (cell.state === null && this.needsState) throw new TypeError("update must return the new state");
  }

  #repeat(key, state, value) {
    const { update } = this;
    const logged = output.log.length;
    const returned = update(key, state, value);
    output.log.length = logged;
    return returned === undefined ? state : returned;
  }

  /** Ends the transaction, and gives what the script emitted in it. */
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

  /** A key's cell, for the script to read or change. */
  open(key) {
    return this.transaction.open(this.paneInHand(), checkedKey(key));
  }

  paneInHand() {
    if (!this.pane) throw new TypeError("state is at hand only in update, fold and checkEmit");
    return this.pane;
  }

  /** A window's slices as one pane. A key whose states cannot be merged is left out, and told to `onError`. */
  merged(slices, onError) {
    const { merge } = this;
    const whole = new Pane();
    const parts = new Map();
    for (const slice of slices) {
      for (const cell of slice.cells.values()) parts.get(cell.key)?.push(cell) ?? parts.set(cell.key, [cell]);
    }
    for (const key of [...parts.keys()].sort(compareKeys)) {
      try {
        steps.enterCheck();
        let state = ABSENT;
        for (const cell of parts.get(key)) {
          if (cell.history) this.transaction.settle(cell);
          state = state === ABSENT ? copy(cell.state) : merge(state, copy(cell.state));
          if (state === undefined) throw new Refusal("merge returned nothing; it must return the merged state");
        }
        whole.cell(key).state = state;
      } catch (error) {
        onError(key, error);
      }
    }
    steps.leave();
    return whole;
  }

  /** Run `checkEmit` for a cell, as part of the transaction in hand. */
  check(cell, window) {
    const { checkEmit } = this;
    if (cell.history) this.transaction.settle(cell);
    const { pane, key, state: before } = cell;
    this.pane = pane;
    this.key = key;
    this.window = window;
    steps.enterCheck();
    if (!checkEmit) {
      if (window || cell.isFresh) this.emit(recordText({ key, value: before, ...window }, "update"));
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
