// All buckets at a glance, with those that need attention first.

import { encodeName, json } from "./api.js";
import { Charts, combined, rate, sparkline } from "./charts.js";
import { el, fill, heading, pill } from "./dom.js";
import { count, plural, short, timestamp } from "./format.js";

const SAMPLES = 60;
const COLUMNS = [
  "Bucket",
  "State",
  "Last 5 minutes",
  "Per second.number",
  "Records.number",
  "Rejects.number",
  "Lag.number",
];
const UNHEALTHY_STATES = new Set(["failing", "stopped", "invalid"]);

const needsAttention = (bucket) => UNHEALTHY_STATES.has(bucket.state) || Boolean(bucket.problem || bucket.open_alerts);
const hostOf = (url) => url.split("/")[2];
const keyOf = (bucket) => `${bucket.name} ${bucket.file}`;

export function listView() {
  const charts = new Charts();
  const summary = el("p.quiet.grow");
  const filter = el("input", {
    type: "search",
    placeholder: "Filter (press /)",
    "aria-label": "Filter",
    oninput: draw,
  });
  const body = el("tbody");
  const empty = el("p.empty", { hidden: true });
  let buckets = [];
  let rows = new Map();

  function draw() {
    const words = filter.value.toLowerCase().split(/\s+/);
    const shown = buckets.filter(({ name, state, description }) => {
      return words.every((word) => `${name} ${state} ${description ?? ""}`.toLowerCase().includes(word));
    });
    rows = new Map(shown.map((bucket) => [keyOf(bucket), rows.get(keyOf(bucket)) ?? new Row()]));
    for (const bucket of shown) rows.get(keyOf(bucket)).show(bucket);
    arrange(
      body,
      [...rows.values()].map((row) => row.node),
    );
    empty.hidden = shown.length > 0;
    fill(
      empty,
      buckets.length ? "No bucket matches." : ["No buckets yet. Add one with ", el("code", "tailrace bucket add FILE")],
    );
    const total = (of) => shown.reduce((sum, bucket) => sum + of(bucket), 0);
    charts.show(combined(shown.map((bucket) => bucket.history).filter(Boolean)), {
      records: total((bucket) => bucket.counts.records),
      rejects: total((bucket) => bucket.counts.rejects),
      lag: total((bucket) => bucket.lag),
    });
  }

  const view = {
    title: "Buckets",
    nodes: [
      el("div.row", el("h1", "Buckets"), summary, filter),
      charts.node,
      el("div.card.scroll", el("table.buckets", heading(COLUMNS), body), empty),
    ],
    async refresh() {
      buckets = await json("buckets", "", { query: { samples: SAMPLES } });
      buckets.sort((one, other) => needsAttention(other) - needsAttention(one));
      const unhealthy = buckets.filter(needsAttention).length;
      const running = buckets.filter((bucket) => bucket.state === "running").length;
      const attention = el("span.bad", `${unhealthy} ${unhealthy === 1 ? "needs" : "need"} attention`);
      fill(summary, `${running} of ${plural(buckets.length, "bucket")} running`, unhealthy > 0 && [" · ", attention]);
      view.title = unhealthy ? `(${unhealthy}) Buckets` : "Buckets";
      draw();
    },
  };
  return view;
}

/** Moving a row takes the focus from its link, so the focus is restored. */
function arrange(body, nodes) {
  if (nodes.length === body.children.length && nodes.every((node, index) => node === body.children[index])) return;
  const focused = document.activeElement;
  body.replaceChildren(...nodes);
  focused.focus({ preventScroll: true });
}

function tags({ is_sandboxed: isSandboxed, open_alerts: alerts, undelivered, nodes }) {
  return [
    nodes.length > 0 && el("span.tag.quiet", nodes.length > 1 ? plural(nodes.length, "node") : hostOf(nodes[0])),
    isSandboxed && el("span.tag.quiet", "sandboxed"),
    alerts > 0 && el("span.tag.bad", plural(alerts, "open alert")),
    undelivered > 0 && el("span.tag.warn", `${short(undelivered)} to send`),
  ];
}

class Row {
  #name = el("div");
  #note = el("small");
  #cells = COLUMNS.slice(1).map((column) => el(`td.${column.split(".")[1] ?? ""}`));
  node = el("tr", el("td", this.#name, this.#note), this.#cells);

  show(bucket) {
    const { name, state, counts, lag, history, problem, failures } = bucket;
    const hasPage = state !== "invalid" || !bucket.file;
    const link = hasPage ? el("a", { href: `#/buckets${encodeName(name)}` }, name) : el("strong", bucket.file);
    fill(this.#name, link, tags(bucket));
    const notes = [
      problem && el("span.warn", { title: problem }, `${problem} `),
      failures.map(({ since, cause }) => [timestamp(since), el("span.bad", { title: cause }, ` ${cause} `)]),
    ];
    fill(this.#note, problem || failures.length ? notes : el("span.quiet", bucket.description));
    const perSecond = rate(history, "records");
    [
      pill(state),
      sparkline(history),
      el(perSecond ? "span" : "span.quiet", short(perSecond)),
      count(counts.records),
      count(counts.rejects, rate(history, "rejects") ? "bad" : ""),
      count(lag, "warn"),
    ].forEach((content, index) => {
      fill(this.#cells[index], content);
    });
  }
}
