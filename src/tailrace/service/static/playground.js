// A script on the bucket's recent raw records, and what it gives.

import { json } from "./api.js";
import { action, card, el, errorNotice, fill, scrolling } from "./dom.js";
import { plural, recordLine, whole } from "./format.js";
import { rejectsTable } from "./panels.js";

const EXAMPLE = `// Nothing that runs here is stored or sent.
function enrich(record) {
  return record;
}
`;

export function playgroundPanel(name) {
  const notice = errorNotice();
  const summary = el("span.quiet", { role: "status" });
  const [inputs, outputs] = [scrolling(".lines.short", "Input"), scrolling(".lines", "Output")];
  const [rejects, printed] = [scrolling(".short", "Rejected"), el("pre")];
  const resultCards = [card("Input", null, inputs), card("Rejected", null, rejects), card("Printed", null, printed)];
  const [inputsCard, rejectsCard, printedCard] = resultCards;
  const sizes = [100, 1000, 10_000].map((size) =>
    el("option", { value: size, selected: size === 1000 }, `Last ${whole(size)}`),
  );
  const size = el("select", { "aria-label": "Raw records" }, sizes);
  const run = el("button.primary", { type: "button", title: "Ctrl+Enter", onclick: action(notice, runScript) }, "Run");
  const script = el("textarea", {
    "aria-label": "Script",
    spellcheck: "false",
    onkeydown: ({ key, ctrlKey, metaKey }) => key === "Enter" && (ctrlKey || metaKey) && run.click(),
  });
  script.disabled = true; // until the bucket's script has come, which would otherwise mix with what is being typed

  async function runScript() {
    const result = await json("playground", name, { method: "POST", body: script.value, query: { last: size.value } });
    fill(summary, `${plural(result.read, "record")} in, ${whole(result.gave)} out, ${whole(result.rejected)} rejected`);
    fill(outputs, result.gave ? result.outputs.map(recordLine) : el("p.empty", "The script gave nothing."));
    fill(inputs, result.inputs.map(recordLine));
    fill(rejects, rejectsTable(result.rejects));
    fill(printed, result.log.join("\n"));
    inputsCard.hidden = !result.read;
    rejectsCard.hidden = !result.rejected;
    printedCard.hidden = !result.log.length;
  }

  for (const section of resultCards) section.hidden = true;
  fill(outputs, el("p.empty", "Run the script, or press Ctrl+Enter, to see what it gives."));
  return {
    node: el(
      "div.halves",
      el("div.stack", card("Stream script", [size, run], script), inputsCard),
      el("div.stack", notice, rejectsCard, card("Output", summary, outputs), printedCard),
    ),
    refresh(details) {
      if (script.disabled) script.value = details.script || EXAMPLE;
      script.disabled = false;
    },
  };
}
