// What a bucket's tabs show. A panel is a `node` and a `refresh`, which is given the bucket's details.

import { request, Tail } from "./api.js";
import { card, el, fill, pill, scrolling, table } from "./dom.js";
import { count, duration, recordLine, timeOfDay, timestamp, truncate, whole } from "./format.js";

const ALERT_ROWS = 500;
const LOG_LINES = 500;
const RECORDS = 50;
const REJECTS = 200;
const LOG_TONES = { INFO: "", WARN: "warn", ERROR: "bad" };

/** In place of records that are damaged, the service sends a JSON string that says so. */
const isDamage = (line) => line.startsWith('"');
const damageLine = (line) => el("div.bad", JSON.parse(line));

export function activityPanel(name) {
  const alerts = scrolling(".short", "Open alerts");
  const runs = scrolling(".short", "Runs");
  const log = scrolling(".lines.log.short", "Log");
  const [alertsCard, runsCard] = [card("Open alerts", null, alerts), card("Runs", null, runs)];
  const tail = new Tail(`${name}:log`, LOG_LINES);
  const live = card("Live log", el("span.quiet", "UTC"), log);
  alertsCard.hidden = runsCard.hidden = true;
  return {
    node: el("div.stack", alertsCard, el("div.halves", runsCard, live)),
    async refresh(details) {
      alertsCard.hidden = !details.alerts;
      runsCard.hidden = !details.runs.length;
      const alertColumns = ["Status.tight", "Key.wide", "Last sent.tight", "Details.wide"];
      fill(alerts, table(alertColumns, (details.alerts ?? []).slice(0, ALERT_ROWS).map(alertRow), "No alert is open."));
      const runColumns = ["Started.tight", "Script", "Outcome.wide", "Took.number", "Records.number"];
      fill(runs, table(runColumns, details.runs.map(runRow)));
      const lines = await tail.more();
      const isAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
      log.append(...lines.map((line) => (isDamage(line) ? damageLine(line) : logLine(JSON.parse(line)))));
      while (log.children.length > LOG_LINES) log.firstChild.remove();
      if (isAtEnd) log.scrollTop = log.scrollHeight;
    },
  };
}

function alertRow({ status, key, time, details }) {
  const text = (value) => truncate(typeof value === "string" ? value : JSON.stringify(value));
  return [pill(status), el("strong", text(key)), timestamp(time), el("code", text(details))];
}

function runRow({ started, script, ending, has_failed: hasFailed, seconds, records }) {
  return [timestamp(started), script, el(hasFailed ? "span.bad" : "span", ending), duration(seconds), count(records)];
}

function logLine({ time, level, subsystem, message }) {
  const text = el(`span.${LOG_TONES[level]}`, truncate(message));
  return el(
    "div",
    el("time.quiet", { title: time }, timeOfDay(time)),
    el("span.quiet", { title: subsystem }, level.padEnd(5)),
    text,
  );
}

export function recordsPanel(address, title) {
  const lines = scrolling(".lines", title);
  const latest = newestFirst(address, RECORDS, (kept) => {
    fill(
      lines,
      kept.length
        ? kept.map((line) => (isDamage(line) ? damageLine : recordLine)(line))
        : el("p.empty", "Nothing is stored yet."),
    );
  });
  return { node: card(title, latest.control, lines), refresh: latest.refresh };
}

export function rejectsPanel(name) {
  const [causes, list] = [scrolling(".short", "Causes"), scrolling("", "Latest rejects")];
  const causesCard = card("Causes among the latest", null, causes);
  const latest = newestFirst(`${name}:rejects`, REJECTS, (kept) => {
    const rejects = kept.map((line) =>
      isDamage(line) ? { cause: JSON.parse(line), source: "store", text: "" } : JSON.parse(line),
    );
    const groups = [...Map.groupBy(rejects, ({ cause }) => cause.replace(/\d+/g, "N")).values()];
    groups.sort((one, other) => other.length - one.length);
    causesCard.hidden = !rejects.length;
    fill(
      causes,
      table(
        ["Cause.wide", "Rejects.number"],
        groups.map((group) => [truncate(group[0].cause), whole(group.length)]),
      ),
    );
    fill(list, rejectsTable(rejects));
  });
  return { node: el("div.stack", causesCard, card("Latest rejects", latest.control, list)), refresh: latest.refresh };
}

export function rejectsTable(rejects) {
  const rows = rejects.map(({ cause, source, line, text }) => [
    el("span.quiet", line ? `${source}:${line}` : source),
    [el("div.bad", truncate(cause)), el("code", truncate(text))],
  ]);
  return table(["Source.tight", "Cause and input.wide"], rows, "Nothing was rejected.");
}

export function documentPanel(name) {
  const text = el("pre", { tabindex: 0 });
  return {
    node: card("Document", null, text),
    async refresh() {
      const response = await request("buckets", name, { headers: { Accept: "application/yaml" } });
      const isJson = response.headers.get("Content-Type") === "application/json";
      fill(text, isJson ? JSON.stringify(await response.json(), null, 2) : await response.text());
    },
  };
}

/** Keeps the last lines of a stream, with a checkbox that pauses updates for reading. */
function newestFirst(address, size, draw) {
  const tail = new Tail(address, size);
  const follows = el("input", { type: "checkbox", checked: true });
  let kept = null;
  return {
    control: el("label.quiet", follows, " Follow"),
    async refresh() {
      if (!follows.checked) return;
      const lines = await tail.more();
      if (kept && !lines.length) return;
      kept = [...lines.reverse(), ...(kept ?? [])].slice(0, size);
      draw(kept);
    },
  };
}
