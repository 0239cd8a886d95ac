// Records, rejects and lag over time.

import { el, fill } from "./dom.js";
import { duration, short, timeOfDay } from "./format.js";

const MAX_POINTS = 120;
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
  const peak = Math.max(...history.records, ...history.rejects);
  const shapes = [plot(history.records, peak, "accent"), plot(history.rejects, peak, "bad")];
  return canvas("Recent records and rejects", shapes);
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

  #point(fraction) {
    this.#pointer = fraction;
    if (this.totals) this.#draw();
  }

  #draw() {
    const { key, title, tone, isRate } = this.measure;
    const { history, totals } = this;
    const totalSeconds = (history?.[key].length ?? 0) * (history?.step_s ?? 0);
    const values = history ? downsample(history[key], isRate ? history.step_s : null) : [];
    const peak = Math.max(0, ...values);
    const shapes = [plot(values, peak, tone)];
    let value = isRate ? rate(history, key) : totals.lag;
    let note = isRate ? `${short(totals[key])} in all` : "";
    if (this.#pointer !== null && values.length > 1) {
      const last = values.length - 1;
      const index = Math.min(Math.max(Math.round(this.#pointer * last), 0), last);
      const x = (index / last) * 100;
      shapes.push(el("line.cursor", { x1: x, x2: x, y1: 0, y2: 100 }));
      value = values[index];
      note = `at ${timeOfDay(history.end_ms - ((last - index) / values.length) * totalSeconds * 1000)} UTC`;
    }
    fill(this.#caption, el("span", title), el("strong", short(value)), el("span", note));
    fill(this.#plot, canvas(`${title}: at most ${short(peak)}`, shapes));
    const labels = totalSeconds
      ? [`${duration(totalSeconds)} ago`, peak ? `peak ${short(peak)}` : "", "now"]
      : ["No samples yet"];
    fill(
      this.#footer,
      labels.map((label) => el("span", label)),
    );
  }
}

/** Groups the samples into points. A point is its group's mean rate or, without `seconds`, its maximum. */
function downsample(samples, seconds) {
  const size = Math.ceil(samples.length / MAX_POINTS);
  const points = [];
  for (let end = samples.length; end >= size; end -= size) {
    const group = samples.slice(end - size, end);
    points.unshift(seconds ? sum(group) / size / seconds : Math.max(...group));
  }
  return points;
}

function canvas(label, shapes) {
  const attributes = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label };
  return el("svg", attributes, el("line.rule", { x1: 0, x2: 100, y1: 100, y2: 100 }), shapes);
}

function plot(values, peak, tone) {
  if (values.length < 2 || !values.some(Boolean)) return null;
  const points = values.map((value, index) => {
    return `${((index / (values.length - 1)) * 100).toFixed(1)},${(100 - (value / peak) * 94).toFixed(1)}`;
  });
  const line = `M${points.join("L")}`;
  return [el(`path.area.${tone}`, { d: `${line}V100H0Z` }), el(`path.line.${tone}`, { d: line })];
}
