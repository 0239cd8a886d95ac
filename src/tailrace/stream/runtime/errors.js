// The causes that rejects give.

const SCRIPT_LINE = /\btailrace-script:(\d+)/;

export const origin = { name: "", firstLine: 1 };

/** Tailrace's own reason to reject something. Its message is the whole cause. */
export class Refusal extends Error {}

/** An error that the script may not have made with `new Error`, as `file:line: Kind: message`. */
export function causeOf(error) {
  if (error instanceof Refusal) return error.message;
  try {
    const line = SCRIPT_LINE.exec(error?.stack)?.[1];
    const place = line ? `${origin.name}:${origin.firstLine + Number(line) - 1}` : origin.name;
    const text = error instanceof Error || typeof error !== "object" ? String(error) : JSON.stringify(error);
    return `${place}: ${withAdvice(text).slice(0, 2000)}`.toWellFormed();
  } catch {
    return `${origin.name}: the script threw something that cannot be shown`;
  }
}

function withAdvice(text) {
  if (/Cannot mix BigInt|Cannot convert a BigInt/.test(text)) {
    return `${text}. An integer beyond 2^53 is a BigInt: use Number() on it, or BigInt() on the other number`;
  }
  return text.includes("Maximum call stack") ? `${text} (the recursion is too deep)` : text;
}

/** A value as a message should name it. */
export function kindOf(value) {
  if (value === null || value === undefined) return String(value);
  const name = typeof value === "object" ? (value.constructor?.name ?? "object") : typeof value;
  return `${/^[aeio]/i.test(name) ? "an" : "a"} ${name}`;
}
