// Signing in, choosing the page, and keeping it fresh.

import { Refused, illHealth, token, withQuery } from "./api.js";
import { display, displays } from "./displays.js";
import { update } from "./dom.js";
import { overview, problems } from "./overview.js";
import { heading } from "./parts.js";
import { send, sends } from "./sends.js";
import { sentence } from "./words.js";

/** @import {Place} from "./parts.js" */

const REFRESH_MS = 2000;
const TYPING_PAUSE_MS = 150;

/** @type {Record<string, (place: Place) => Promise<(Node | false)[]>>} */
const PAGES = { "": overview, displays, "displays/": display, sends, "sends/": send, problems };

const find = (/** @type {string} */ selector) => /** @type {HTMLInputElement} */ (document.querySelector(selector));
const [main, trouble, signIn, tokenField, search] = ["main", "#trouble", "#sign-in", "#token", "#search input"].map(find);

/** Tells the latest refresh from one that it has overtaken. */
let latest = 0;
let timer = 0;

function here() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, id = ""] = path.split("/");
  return { path, section, id: decodeURIComponent(id), query: Object.fromEntries(new URLSearchParams(query)) };
}

async function load() {
  const place = here();
  const name = place.id ? `${place.section}/` : place.section;
  const page = Object.hasOwn(PAGES, name) ? PAGES[name] : overview;
  try {
    return (await page(place)).filter((part) => part !== false);
  } catch (error) {
    if (!(error instanceof Refused && [400, 404].includes(error.status))) throw error;
    return [heading("Not found", sentence(error.message))];
  }
}

async function refresh() {
  clearTimeout(timer);
  const [ours, started] = [++latest, performance.now()];
  const [page, health] = await Promise.allSettled([load(), illHealth()]);
  if (ours !== latest) return;
  if (page.status === "fulfilled") {
    signIn.hidden = true;
    update(main, page.value);
    document.title = `${main.querySelector("h1")?.textContent} · Beckon`;
    warn(health.status === "fulfilled" && health.value ? describeIllness(health.value) : "");
  } else if (page.reason instanceof Refused && page.reason.status === 401) {
    return askForToken(token.get() ? "That is not this relay's admin token." : "");
  } else {
    const cause = page.reason instanceof Refused ? sentence(page.reason.message) : "The relay does not answer.";
    warn(`${cause} What you see may be out of date. Trying again…`);
  }
  // A page that is slow to make is asked for less often.
  if (!document.hidden) timer = setTimeout(refresh, Math.max(REFRESH_MS, Math.min(10_000, 4 * (performance.now() - started))));
}

/** @param {string} reason */
function describeIllness(reason) {
  if (reason.trim() === "the relay is stopping") return "This relay is about to stop, and is closing its displays' connections. It still accepts messages.";
  return `The relay cannot store messages. ${sentence(reason)}`;
}

/** @param {string} text */
function warn(text) {
  if (trouble.textContent !== text) trouble.textContent = text;
}

/** @param {string} reason */
function askForToken(reason) {
  token.forget();
  warn(reason);
  main.replaceChildren();
  signIn.hidden = false;
  tokenField.focus();
}

async function navigate() {
  if (location.hash.startsWith("#token=")) {
    token.set(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/");
  }
  const { section, query } = here();
  for (const anchor of document.querySelectorAll("header nav a")) {
    anchor.ariaCurrent = anchor.getAttribute("href") === `#/${section}` ? "page" : null;
  }
  if (document.activeElement !== search) search.value = query.search ?? "";
  await refresh();
}

function showMatches() {
  const { path, query } = here();
  const target = `#/${withQuery("displays", { search: search.value.trim(), online: query.online, where: query.where })}`;
  history[path === "displays" ? "replaceState" : "pushState"](null, "", target);
  return navigate();
}

addEventListener("hashchange", async () => {
  search.blur();
  await navigate();
  // What was typed gives way to the selector in the new address.
  main.querySelector("form")?.reset();
  scrollTo(0, 0);
  if (signIn.hidden) main.focus({ preventScroll: true });
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  search.select();
});
document.addEventListener("visibilitychange", () => document.hidden || !signIn.hidden || refresh());
search.addEventListener("input", () => {
  clearTimeout(timer);
  latest += 1;
  timer = setTimeout(showMatches, TYPING_PAUSE_MS);
});
find("#search").addEventListener("submit", async (event) => {
  event.preventDefault();
  await showMatches();
  main.querySelector("td a")?.closest("a")?.focus();
});
main.addEventListener("submit", (event) => {
  event.preventDefault();
  const query = { ...here().query, where: find("#where").value.trim(), after: undefined };
  history.pushState(null, "", `#/${withQuery("displays", query)}`);
  navigate();
});
signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(tokenField.value);
  tokenField.value = "";
  refresh();
});
find("#sign-out").addEventListener("click", () => {
  token.forget();
  refresh();
});
navigate();
