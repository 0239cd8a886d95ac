// Records, rejects and lag over time.

import { el, fill } from "./dom.js";
import { clock, duration, short } from "./format.js";

const MOST_POINTS = 120;
const RATE_SAMPLES = 6;

const MEASURES = [
  { key: "records", title: "Records per second", tone: "accent", isRate: true },
  { key: "rejects", title: "Rejects per second", tone: "bad", isRate: true },
  { key: "lag", title: "Lag, in records", tone: "warn", isRate: false },
];

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** The mean of the last half minute, which is steady enough to read. */
export function rate(history, key) {
  const recent = history?.[key].slice(-RATE_SAMPLES) ?? [];
  return recent.length ? sum(recent) / recent.length / history.step_s : 0;
}

export function combined(histories) {
  const [first] = histories;
  const added = (key) => first[key].map((_, index) => sum(histories.map((history) => history[key][index])));
  return first && { ...first, records: added("records"), rejects: added("rejects"), lag: added("lag") };
}

export function sparkline(history) {
  if (!history) return null;
  const top = Math.max(...history.records, ...history.rejects);
  const marks = [plot(history.records, top, "accent"), plot(history.rejects, top, "bad")];
  return canvas("Recent records and rejects", marks);
}

export class Charts {
  #charts = MEASURES.map((measure) => new Chart(measure));
  node = el(
    "div.charts",
    this.#charts.map((chart) => chart.node),
  );

  /** `totals` has the records and rejects so far, and the lag now. */
  show(history, totals) {
    for (const chart of this.#charts) chart.show(history, totals);
  }
}

class Chart {
  #caption = el("figcaption");
  #plot = el("div", {
    onpointermove: ({ offsetX }) => this.#point(offsetX / this.#plot.clientWidth),
    onpointerleave: () => this.#point(null),
  });
  #footer = el("footer");
  #pointer = null;
  node = el("figure.card.chart", this.#caption, this.#plot, this.#footer);

  constructor(measure) {
    this.measure = measure;
  }

  show(history, totals) {
    this.history = history;
    this.totals = totals;
    this.#draw();
  }

  #point(share) {
    this.#pointer = share;
    if (this.totals) this.#draw();
  }

  #draw() {
    const { key, title, tone, isRate } = this.measure;
    const { history, totals } = this;
    const span = (history?.[key].length ?? 0) * (history?.step_s ?? 0);
    const values = history ? thinned(history[key], isRate ? history.step_s : null) : [];
    const top = Math.max(0, ...values);
    const marks = [plot(values, top, tone)];
    let value = isRate ? rate(history, key) : totals.lag;
    let note = isRate ? `${short(totals[key])} in all` : "";
    if (this.#pointer !== null && values.length > 1) {
      const last = values.length - 1;
      const index = Math.min(Math.max(Math.round(this.#pointer * last), 0), last);
      const x = (index / last) * 100;
      marks.push(el("line.cursor", { x1: x, x2: x, y1: 0, y2: 100 }));
      value = values[index];
      note = `at ${clock(history.end_ms - ((last - index) / values.length) * span * 1000)} UTC`;
    }
    fill(this.#caption, el("span", title), el("strong", short(value)), el("span", note));
    fill(this.#plot, canvas(`${title}: at most ${short(top)}`, marks));
    const words = span ? [`${duration(span)} ago`, top ? `peak ${short(top)}` : "", "now"] : ["No samples yet"];
    fill(
      this.#footer,
      words.map((word) => el("span", word)),
    );
  }
}

/** Fewer points, each the mean rate of its samples or, without `seconds`, their peak. */
function thinned(samples, seconds) {
  const size = Math.ceil(samples.length / MOST_POINTS);
  const points = [];
  for (let end = samples.length; end >= size; end -= size) {
    const group = samples.slice(end - size, end);
    points.unshift(seconds ? sum(group) / size / seconds : Math.max(...group));
  }
  return points;
}

function canvas(label, marks) {
  const attributes = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label };
  return el("svg", attributes, el("line.rule", { x1: 0, x2: 100, y1: 100, y2: 100 }), marks);
}

function plot(values, top, tone) {
  if (values.length < 2 || !values.some(Boolean)) return null;
  const points = values.map((value, index) => {
    return `${((index / (values.length - 1)) * 100).toFixed(1)},${(100 - (value / top) * 94).toFixed(1)}`;
  });
  const line = `M${points.join("L")}`;
  return [el(`path.area.${tone}`, { d: `${line}V100H0Z` }), el(`path.line.${tone}`, { d: line })];
}
