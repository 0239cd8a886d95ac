// Signing in, choosing the view that the address names, and keeping it fresh.
// A view is a `title`, its `nodes` and a `refresh`; one with tabs also has `select`.

import { ApiError, json, session } from "./api.js";
import { bucketView } from "./bucket.js";
import { changesView } from "./changes.js";
import { collectionsView } from "./collections.js";
import { el, errorNotice, fill } from "./dom.js";
import { listView } from "./list.js";

const REFRESH_MS = 1500;
const THEMES = ["auto", "light", "dark"];

const main = document.querySelector("main");
const [sections, connection, callerLabel, themeButton, signOutButton] = [
  "sections",
  "connection",
  "caller",
  "theme",
  "sign-out",
].map((id) => document.getElementById(id));
const notice = errorNotice();

let caller = null;
let currentView = null;
let timer = null;
let refreshing = Promise.resolve();

function viewAt(path) {
  if (path.startsWith("/buckets/")) return bucketView(decodeURIComponent(path.slice("/buckets".length)), caller);
  if (path === "/collections") return collectionsView(caller);
  return path === "/changes" ? changesView() : listView();
}

function route() {
  if (!caller) return;
  const [path, tab] = location.hash.slice(1).split("?");
  if (currentView?.path !== path) {
    currentView = { path, view: viewAt(path) };
    fill(notice);
    main.replaceChildren(notice, ...currentView.view.nodes);
    main.focus({ preventScroll: true });
    const links = [...sections.children];
    const current = links.find((link) => link.hash === `#${path}`) ?? links[0];
    for (const link of links) link.ariaCurrent = link === current ? "page" : null;
  }
  currentView.view.select?.(tab);
  refreshSoon();
}

/** One refresh at a time, so that no answer is shown twice or out of order. */
function refreshSoon() {
  refreshing = refreshing.then(refresh);
}

async function refresh() {
  clearTimeout(timer);
  if (!currentView) return;
  const { view } = currentView;
  try {
    await view.refresh();
    fill(connection);
    fill(notice);
  } catch (error) {
    if (error.status === 401) return askForToken("The token has been revoked.");
    if (error instanceof ApiError && error.status < 500) fill(notice, error.message);
    else fill(connection, "The service does not answer. What is shown may be old.");
  }
  document.title = `${connection.textContent ? "(offline) " : ""}${view.title} · Tailrace`;
  timer = setTimeout(refreshSoon, document.hidden ? 10 * REFRESH_MS : REFRESH_MS);
}

async function signIn(token) {
  session.begin(token.trim());
  try {
    caller = await json("me");
  } catch (error) {
    return askForToken(error.status === 401 ? "That token is unknown or revoked." : error.message);
  }
  fill(callerLabel, `${caller.name} · ${caller.role}${caller.prefix === "/" ? "" : ` of ${caller.prefix}`}`);
  sections.hidden = signOutButton.hidden = false;
  route();
}

function askForToken(message) {
  session.end();
  caller = currentView = null;
  sections.hidden = signOutButton.hidden = true;
  document.title = "Sign in · Tailrace";
  fill(callerLabel);
  fill(notice, message);
  const token = el("input", { type: "password", required: true, autocomplete: "current-password" });
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(token.value);
  };
  main.replaceChildren(
    el(
      "form.card.stack.sign-in",
      { onsubmit },
      el("h1", "Sign in"),
      notice,
      el("label", "Token", token),
      el("button.primary", "Sign in"),
      el(
        "p.quiet",
        "Whoever runs the service can make you one:",
        el("br"),
        el("code", "tailrace token create NAME --role viewer"),
      ),
    ),
  );
  token.focus();
}

function setTheme(theme) {
  localStorage.setItem("theme", theme);
  document.documentElement.dataset.theme = theme;
  fill(themeButton, `Theme: ${theme}`);
}

themeButton.addEventListener("click", () => {
  setTheme(THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length]);
});
signOutButton.addEventListener("click", () => askForToken());
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", refreshSoon);
document.addEventListener("keydown", (event) => {
  const filter = main.querySelector("input[type=search]");
  if (event.key === "/" && filter && event.target !== filter) {
    event.preventDefault();
    filter.focus();
  }
});

setTheme(localStorage.getItem("theme") ?? "auto");
if (session.token) signIn(session.token);
else askForToken();
