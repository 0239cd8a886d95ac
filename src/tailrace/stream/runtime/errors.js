// Traces a failure to its record: the text of a reject's cause, and the current-record marker.

const SCRIPT_LINE = /\btailrace-script:(\d+)/;

export const scriptLocation = { name: "", firstLine: 1 };

/** A reject or a failure that the runtime raises itself. The message is the whole cause, with no script location. */
export class RejectError extends Error {}

/** A `RejectError` for a cause that may apply to millions of records. It has no stack trace, which is slow to make. */
export const rejection = (message) => Object.assign(Object.create(RejectError.prototype), { message });

/** Formats anything that a script threw as `file:line: Kind: message`. */
export function describeError(error) {
  if (error instanceof RejectError) return error.message;
  const { name, firstLine } = scriptLocation;
  try {
    const line = SCRIPT_LINE.exec(error?.stack)?.[1];
    const location = line ? `${name}:${firstLine + Number(line) - 1}` : name;
    const text = error instanceof Error || typeof error !== "object" ? String(error) : JSON.stringify(error);
    return `${location}: ${withAdvice(text).slice(0, 2000)}`.toWellFormed();
  } catch {
    return `${name}: the script threw something that cannot be shown`;
  }
}

function withAdvice(text) {
  if (/Cannot mix BigInt|Cannot convert a BigInt/.test(text)) {
    return `${text}. An integer beyond 2^53 is a BigInt: use Number() on it, or BigInt() on the other number`;
  }
  return text.includes("Maximum call stack") ? `${text} (the recursion is too deep)` : text;
}

/** A value's type, for messages: "an Array", "a string". */
export function kindOf(value) {
  if (value === null || value === undefined) return String(value);
  const name = typeof value === "object" ? (value.constructor?.name ?? "object") : typeof value;
  return `${/^[aeio]/i.test(name) ? "an" : "a"} ${name}`;
}

const BETWEEN_STEPS = -1;

/**
 * The current-record marker. A step is one record, or one key's check; isolate.py gives the numbering. The limits apply
 * to each step. `word` is shared memory, so the supervisor can read it after a crash and retry without that step.
 */
export const marker = {
  word: new Int32Array(1),
  skipped: new Map(),
  checks: 0,

  begin(skipped) {
    this.skipped = new Map(skipped);
    this.checks = 0;
    this.leave();
  },

  /** Throws if the step exceeded a limit on an earlier attempt. */
  enter(step) {
    this.word[0] = step;
    if (this.skipped.size > 0 && this.skipped.has(step)) throw new RejectError(this.skipped.get(step));
  },

  enterCheck() {
    this.enter(BETWEEN_STEPS - ++this.checks);
  },

  leave() {
    this.word[0] = BETWEEN_STEPS;
  },
};
