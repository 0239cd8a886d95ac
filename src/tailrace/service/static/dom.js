// Building the page. Text only ever becomes text nodes, so nothing in a record can be markup.

const SVG_TAGS = new Set(["svg", "path", "line"]);

/** `el("a.quiet", {href}, "text")`. The attributes may be left out, and those named `on…` add listeners. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...present(children));
  return node;
}

/** Replace a node's children, unless they would look the same: that keeps the selection and the focus. */
export function fill(node, ...children) {
  const fresh = node.cloneNode();
  fresh.append(...present(children));
  if (!fresh.isEqualNode(node)) node.replaceChildren(...fresh.childNodes);
}

function present(children) {
  return children.flat(Number.POSITIVE_INFINITY).filter((child) => child || child === 0);
}

export function card(title, controls, ...body) {
  return el("section.card", { "aria-label": title }, el("header.row", el("h2.grow", title), controls), body);
}

export function scrolling(selector, label) {
  return el(`div.scroll${selector}`, { tabindex: 0, role: "group", "aria-label": label });
}

/** A column is its heading and, after a dot, its class. */
export function heading(columns) {
  const cells = columns.map((column) => column.split("."));
  return el(
    "thead",
    el(
      "tr",
      cells.map(([text, kind = ""]) => el(`th.${kind}`, { scope: "col" }, text)),
    ),
  );
}

export function table(columns, rows, whenEmpty) {
  if (!rows.length) return el("p.empty", whenEmpty);
  const kinds = columns.map((column) => column.split(".")[1] ?? "");
  const body = rows.map((cells) =>
    el(
      "tr",
      cells.map((cell, index) => el(`td.${kinds[index]}`, cell)),
    ),
  );
  return el("table", heading(columns), el("tbody", body));
}

const TONES = {
  good: ["running", "published", "unchanged", "ok"],
  bad: ["failing", "failed", "stopped", "invalid", "firing"],
  warn: ["waiting", "silent"],
};

export function pill(word) {
  return el(`span.pill.${Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "quiet"}`, word);
}

/** A click listener that ignores clicks while `work` runs, and shows its error in `notice`. */
export function action(notice, work) {
  return async ({ currentTarget: button }) => {
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = "true";
    fill(notice);
    try {
      await work();
    } catch (error) {
      fill(notice, error.message);
    } finally {
      button.ariaDisabled = "false";
    }
  };
}

export function errorNotice() {
  return el("p.notice.bad", { role: "alert" });
}
