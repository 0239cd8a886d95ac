// A step is one turn of the script: a record, or one key's check. The limits apply to each step, and a step that
// tripped one is skipped when the work is done again. sandbox.py gives the numbering.

import { Refusal } from "./errors.js";

const BETWEEN_STEPS = -1;

/** The host points `gauge` at a word that it can still read when this process has died. */
export const steps = {
  gauge: new Int32Array(1),
  skipped: new Map(),
  checks: 0,

  begin(skipped) {
    this.skipped = new Map(skipped);
    this.checks = 0;
    this.leave();
  },

  /** Throws if the step is one to skip. */
  enter(step) {
    this.gauge[0] = step;
    if (this.skipped.size > 0 && this.skipped.has(step)) throw new Refusal(this.skipped.get(step));
  },

  enterCheck() {
    this.enter(BETWEEN_STEPS - ++this.checks);
  },

  leave() {
    this.gauge[0] = BETWEEN_STEPS;
  },
};
