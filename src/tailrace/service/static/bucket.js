// One bucket: its state and charts above, and one of its panels below.

import { encodeName, json, request } from "./api.js";
import { Charts } from "./charts.js";
import { action, el, errorNotice, fill, pill } from "./dom.js";
import { timestamp } from "./format.js";
import { activityPanel, documentPanel, recordsPanel, rejectsPanel } from "./panels.js";
import { playgroundPanel } from "./playground.js";

const SAMPLES = 720;

const PANELS = {
  Activity: activityPanel,
  Records: (name) => recordsPanel(name, "Latest records"),
  Results: (name) => recordsPanel(`${name}:results`, "Latest results"),
  Rejects: rejectsPanel,
  Playground: playgroundPanel,
  Document: documentPanel,
};

export function bucketView(name, caller) {
  const mayEdit = caller.role !== "viewer";
  const [state, facts, problems, panelArea] = [el("span"), el("p.quiet"), el("div.stack"), el("div.stack")];
  const [notice, charts, panels] = [errorNotice(), new Charts(), new Map()];
  const tabs = Object.keys(PANELS).map((tab) => {
    const hidden = tab === "Results" || (tab === "Playground" && !mayEdit);
    return el("a", { href: `#/buckets${encodeName(name)}?${tab.toLowerCase()}`, hidden }, tab);
  });
  const toggle = el("button", {
    type: "button",
    hidden: true,
    onclick: action(notice, async () => {
      await request(toggle.textContent.toLowerCase(), name, { method: "POST" });
      await refresh();
    }),
  });
  const runNow = el(
    "button",
    {
      type: "button",
      hidden: true,
      onclick: action(notice, async () => {
        const { scripts, nodes } = await json("run", name, { method: "POST" });
        if (!scripts.length && !nodes.length) throw new Error("Every script is running already.");
        await refresh();
      }),
    },
    "Harvest now",
  );
  let panel;

  /** A panel is kept once it has been opened, so the playground's script outlasts a look at the records. */
  function select(tabName) {
    const chosen = tabs.find((tab) => tab.textContent.toLowerCase() === tabName) ?? tabs[0];
    for (const tab of tabs) tab.ariaCurrent = tab === chosen ? "page" : null;
    if (!panels.has(chosen)) panels.set(chosen, PANELS[chosen.textContent](name));
    panel = panels.get(chosen);
    panelArea.replaceChildren(panel.node);
  }

  async function refresh() {
    const details = await json("status", name, { query: { samples: SAMPLES } });
    const { status } = details;
    const origin = status.file ? `From ${status.file}` : `Added by ${status.author}`;
    fill(state, pill(status.state));
    const nodeList = status.nodes.length > 0 && `On ${status.nodes.join(", ")}`;
    fill(facts, [status.description, origin, nodeList, status.is_sandboxed && "Sandboxed"].filter(Boolean).join(" · "));
    fill(
      problems,
      status.problem && el("p.notice.warn", status.problem),
      status.failures.map(({ since, cause }) => el("p.notice.bad", "Failing since ", timestamp(since), `: ${cause}`)),
    );
    problems.hidden = !problems.firstChild;
    fill(toggle, status.state === "suspended" ? "Resume" : "Suspend");
    toggle.hidden = !mayEdit;
    runNow.hidden = !mayEdit || !details.has_scripts || !["running", "failing"].includes(status.state);
    tabs.find((tab) => tab.textContent === "Results").hidden = !details.has_results;
    charts.show(status.history, { ...status.counts, lag: status.lag });
    await panel.refresh(details);
  }

  return {
    title: name,
    nodes: [
      el("div.row", el("div.grow", el("div.row", el("h1", name), state), facts), runNow, toggle),
      notice,
      problems,
      charts.node,
      el("nav.tabs", { "aria-label": "Bucket" }, tabs),
      panelArea,
    ],
    select,
    refresh,
  };
}
