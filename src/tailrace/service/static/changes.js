// Who changed what.

import { json } from "./api.js";
import { el, fill, table } from "./dom.js";
import { timestamp } from "./format.js";

const COLUMNS = ["Time (UTC).tight", "Who", "Did", "To.wide", "Detail.wide"];

export function changesView() {
  const list = el("div.card.scroll");
  return {
    title: "Changes",
    nodes: [el("h1", "Changes"), list],
    async refresh() {
      const changes = (await json("changes")).reverse();
      const rows = changes.map(({ time, by, action, subject, detail }) => [
        timestamp(time),
        by,
        action,
        subject,
        detail,
      ]);
      fill(list, table(COLUMNS, rows, "Nothing has been changed yet."));
    },
  };
}
