// Each collection, with the report of each day.

import { json, request } from "./api.js";
import { action, card, el, errorNotice, fill, pill, table } from "./dom.js";
import { count, plural, timestamp } from "./format.js";

const COUNTS = ["Read", "Written", "Duplicates", "Unmatched", "Filtered", "Rejected"];
const COLUMNS = ["Day.tight", "Stream", "Outcome.wide", ...COUNTS.map((name) => `${name}.number`), "Collected.number"];

export function collectionsView(caller) {
  const [notice, list] = [errorNotice(), el("div.stack")];

  function collectionCard({ name, state, next_run: next, problem, days, node }) {
    const runNow = action(notice, async () => {
      await request("collections", name, { method: "POST" });
      await refresh();
    });
    const failed = new Set(days.filter(({ error }) => error).map(({ day }) => day)).size;
    const controls = [
      failed > 0 && el("span.tag.bad", plural(failed, "failed day")),
      node && el("span.quiet", `On ${node}`),
      state !== "waiting" ? pill(state) : next && el("span.quiet", "Next run ", timestamp(next), " UTC"),
      caller.role === "admin" && state !== "invalid" && el("button", { type: "button", onclick: runNow }, "Run now"),
    ];
    const reports = table(COLUMNS, days.map(reportRow), "No day has been collected yet.");
    return card(name, controls, problem && el("p.notice.warn", problem), el("div.scroll", reports));
  }

  async function refresh() {
    const collections = await json("collections");
    const advice = "No collections. A collection file in the served folder runs each day if it has schedule and fout.";
    fill(list, collections.length ? collections.map(collectionCard) : el("p.card.empty", advice));
  }

  return { title: "Collections", nodes: [el("h1", "Collections"), notice, list], refresh };
}

function reportRow(report) {
  const counts = COUNTS.map((name) => count(report[name.toLowerCase()], name === "Rejected" ? "bad" : ""));
  const outcome = [pill(report.status), report.error && el("span.bad", ` ${report.error}`)];
  return [report.day, report.stream, outcome, ...counts, timestamp(report.time)];
}
