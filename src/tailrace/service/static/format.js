// Numbers, times and records as people read them. Times are UTC, as in the log and the day folders.

import { el } from "./dom.js";

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const SMALL = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const JSON_TOKEN = /"(?:[^"\\]|\\.)*":?|[^"{}[\],\s]+|[\s\S]/g;
const MAX_LINE_LENGTH = 2000;

export const whole = (number) => WHOLE.format(number);
export const short = (number) => (number < 1 ? SMALL : SHORT).format(number);
export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const timeOfDay = (time) => new Date(time).toISOString().slice(11, 19);
export const truncate = (text) => (text.length > MAX_LINE_LENGTH ? `${text.slice(0, MAX_LINE_LENGTH)}…` : text);

export function count(number, tone = "") {
  return el(`span.${number ? tone : "quiet"}`, number == null ? "–" : whole(number));
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${short(seconds)} s`;
  if (seconds < 3600) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

/** The time of day for today, and the date too for any other. */
export function timestamp(time) {
  const iso = new Date(time).toISOString();
  const isToday = iso.startsWith(new Date().toISOString().slice(0, 10));
  return el("time.quiet", { datetime: iso, title: iso }, iso.slice(isToday ? 11 : 0, 19).replace("T", " "));
}

/** Colours a record's own text. Parsing it would round its large numbers. */
export function recordLine(text) {
  const tokens = truncate(text).match(JSON_TOKEN) ?? [];
  return el(
    "div",
    tokens.map((token) => {
      if (token.startsWith('"')) return token.endsWith(":") ? el("span.key", token) : token;
      return el(/^[-\w]/.test(token) ? "span.literal" : "span.key", token);
    }),
  );
}
