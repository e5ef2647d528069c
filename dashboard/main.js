// Signing in, choosing the page, and keeping it fresh.

import { BadAddress, addressOf, changed, here } from "./address.js";
import { Refused, token } from "./api.js";
import { display, displays } from "./displays.js";
import { update } from "./dom.js";
import { groups } from "./groups.js";
import { watchHealth } from "./health.js";
import { overview } from "./overview.js";
import { heading, link, quiet } from "./parts.js";
import { problems } from "./problems.js";
import { send, sends } from "./sends.js";
import { refreshSteadily } from "./steady.js";
import { sentence } from "./words.js";

/** @import {Place} from "./address.js" */

const REFRESH_MS = 2000;
const TYPING_PAUSE_MS = 150;

/** @type {Record<string, (place: Place) => Promise<(Node | false)[]>>} */
const PAGES = { "": overview, displays, "displays/": display, groups, sends, "sends/": send, problems };

const find = (/** @type {string} */ selector) => /** @type {HTMLInputElement} */ (document.querySelector(selector));
const [main, held, signIn, tokenField, search] = ["main", "#held", "#sign-in", "#token", "#search input"].map(find);

/** Tells the latest refresh from one that it has overtaken. */
let latest = 0;
let timer = 0;
/** Whether the reader has asked for what is to be shown next, so that it may move things. */
let isAskedFor = true;
const troubles = { relay: "", page: "" };

async function load() {
  const place = here();
  const name = place.id ? `${place.section}/` : place.section;
  try {
    if (!token.get()) throw new Refused(401, "");
    if (!Object.hasOwn(PAGES, name)) throw new BadAddress("the dashboard has no such page");
    return (await PAGES[name](place)).filter((part) => part !== false);
  } catch (error) {
    if (error instanceof BadAddress) return deadEnd("Bad address", error.message);
    if (error instanceof Refused && error.status === 400) return deadEnd("Bad address", "part of it is mistyped or missing");
    if (error instanceof Refused && error.status === 404) return deadEnd("Not found", error.message);
    throw error;
  }
}

/** @param {string} title @param {string} reason */
const deadEnd = (title, reason) => [heading(title, sentence(reason)), quiet(link("", {}, "Go to the overview"))];

async function refresh() {
  clearTimeout(timer);
  const [ours, started] = [++latest, performance.now()];
  const [page] = await Promise.allSettled([load()]);
  if (ours !== latest) return;
  if (page.status === "fulfilled") {
    show(page.value);
    warn("page", "");
  } else if (page.reason instanceof Refused && page.reason.status === 401) {
    return askForToken(token.get() ? "That is not this relay's admin token." : "");
  } else {
    const cause = page.reason instanceof Refused ? sentence(page.reason.message) : "The relay does not answer.";
    warn("page", `${cause} What you see may be out of date. Trying again…`);
  }
  // A page that is slow to make is asked for less often.
  if (!document.hidden) timer = setTimeout(refresh, Math.max(REFRESH_MS, Math.min(10_000, 4 * (performance.now() - started))));
}

/** @param {Node[]} sections */
function show(sections) {
  signIn.hidden = true;
  if (isAskedFor) {
    main.style.minHeight = "";
    update(main, sections);
    // What was typed gives way to what the address says.
    main.querySelector("form")?.reset();
  }
  held.hidden = isAskedFor || refreshSteadily(main, sections);
  isAskedFor = false;
  document.title = `${main.querySelector("h1")?.textContent} · Beckon`;
}

/** @param {keyof troubles} source @param {string} text */
function warn(source, text) {
  troubles[source] = text;
  const worst = troubles.page || troubles.relay;
  const trouble = find("#trouble");
  if (trouble.textContent !== worst) trouble.textContent = worst;
}

/** Leaves nothing of the fleet on the page, and ignores answers that are on their way. @param {string} reason */
function askForToken(reason) {
  token.forget();
  clearTimeout(timer);
  latest += 1;
  isAskedFor = true;
  warn("relay", "");
  warn("page", reason);
  main.replaceChildren();
  main.style.minHeight = "";
  document.title = "Beckon";
  held.hidden = true;
  signIn.hidden = false;
  tokenField.focus();
}

function navigate() {
  if (location.hash.startsWith("#token=")) {
    token.set(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/");
  }
  const { section, query } = here();
  for (const anchor of document.querySelectorAll("header nav a")) {
    anchor.ariaCurrent = anchor.getAttribute("href") === `#/${section}` ? "page" : null;
  }
  if (document.activeElement !== search) search.value = query.search ?? "";
  isAskedFor = true;
  return refresh();
}

function showMatches() {
  const place = here();
  const words = { search: search.value.trim() };
  if (place.path === "displays") {
    history.replaceState(null, "", changed(place, words));
  } else {
    history.pushState(null, "", addressOf("displays", words));
  }
  return navigate();
}

addEventListener("hashchange", () => {
  search.blur();
  scrollTo(0, 0);
  if (signIn.hidden) main.focus({ preventScroll: true });
  navigate();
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
  const fields = [...main.querySelectorAll("input")].map(({ name, value }) => [name, value.trim()]);
  history.pushState(null, "", changed(here(), Object.fromEntries(fields)));
  navigate();
});
find("#held button").addEventListener("click", () => {
  getSelection()?.removeAllRanges();
  refresh();
});
signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(tokenField.value);
  tokenField.value = "";
  navigate();
});
find("#sign-out").addEventListener("click", () => {
  askForToken("");
  search.value = "";
  history.replaceState(null, "", location.pathname);
});
navigate();
watchHealth((trouble) => token.get() && warn("relay", trouble));
