// The list of displays, and one display's timeline.

import { Refused, get } from "./api.js";
import { element } from "./dom.js";
import { badge, card, displayLink, filters, heading, pager, table, time } from "./parts.js";
import { timeline } from "./timeline.js";
import { count, duration, host, nameOf, sentence } from "./words.js";

/** @import {Display, Page, Presence, Timeline} from "./api.js" */
/** @import {Child} from "./dom.js" */
/** @import {Place} from "./parts.js" */

/** @param {Presence | null} presence */
function status(presence) {
  if (!presence) return badge({ word: "never connected", tone: "quiet" });
  return badge(presence.online ? { word: "online", tone: "good" } : { word: "offline", tone: "bad" });
}

/** @param {Presence} presence */
const kind = ({ agent, transport }) =>
  `${agent ? `Agent ${agent.version}` : "Xibo player"}, ${transport === "zeromq" ? "ZeroMQ" : "WebSocket"}`;

/** @param {string[]} groups */
const groupList = (groups) =>
  groups.length > 0 && element("span", { class: "groups" }, groups.flatMap((group, index) => [index > 0 && ", ", element("bdi", {}, group)]));

/** `main.js` handles its submission. @param {string | undefined} selector @param {string} problem */
function selectorForm(selector, problem) {
  const field = element("input", {
    id: "where",
    name: "where",
    value: selector,
    placeholder: "north and menu and not is:online",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    "aria-invalid": problem !== "" && "true",
    "aria-describedby": "where-problem",
  });
  return element(
    "form",
    { id: "selector" },
    element("label", { for: "where" }, "Where"),
    field,
    element("button", {}, "Show"),
    element("p", { id: "where-problem", class: "bad", role: "alert" }, problem),
  );
}

/** @param {Place} place */
export async function displays(place) {
  const { search, online, where, after } = place.query;
  /** @type {Page<Display>} */
  let page;
  try {
    page = await get("displays", { search, online, where, after });
  } catch (error) {
    if (!(where && error instanceof Refused && error.status === 400)) throw error;
    // The form stays, so that the selector can be corrected.
    return [heading("Displays", "The relay refused this selector."), selectorForm(where, error.message)];
  }
  const row = (/** @type {Display} */ { presence, groups, ...named }) => [
    displayLink(named),
    status(presence),
    groupList(groups),
    presence && time(presence.since),
    presence && host(presence.address),
    presence && kind(presence),
  ];
  const isFiltered = Boolean(search || online || where || after);
  return [
    heading("Displays", count(page.total ?? 0, "display"), search && ` with “${search}” in the name, channel or address`),
    selectorForm(where, ""),
    filters(place, "online", [["", "all"], ["true", "online"], ["false", "offline"]]),
    card(
      "",
      table(["Display", "Status", "Groups", "Since", "Address", "Kind"], page.items.map(row), isFiltered ? "None matches." : "No display has connected yet."),
      pager(place, page),
    ),
  ];
}

/** @param {Place} place */
export async function display(place) {
  /** @type {Timeline} */
  const found = await get(`displays/${encodeURIComponent(place.id)}`);
  return [
    heading(nameOf(found), status(found.presence), ...(found.presence ? [" since ", time(found.presence.since)] : [])),
    card("", facts(found)),
    await timeline(place, found),
  ];
}

/** @param {Display} display */
function facts({ channel, groups, presence }) {
  const skew = presence?.agent?.skew_ms;
  /** @type {[string, Child][]} */
  const all = [
    ["Groups", groupList(groups)],
    ["Kind", presence && kind(presence)],
    ["Address", presence && host(presence.address)],
    ["Last heard", presence && time(presence.last_seen)],
    ["Last cut off", presence?.last_end && sentence(presence.last_end)],
    ["Clock", skew !== undefined && (Math.abs(skew) < 2000 ? "Agrees with the relay's" : `${duration(Math.abs(skew))} ${skew > 0 ? "ahead" : "behind"}`)],
    ["Release", presence?.release],
    ["Content version", presence?.agent?.content_version?.toString()],
    ["Channel", element("code", {}, channel)],
  ];
  return element("dl", {}, all.flatMap(([name, value]) => (value ? [element("dt", {}, name), element("dd", {}, value)] : [])));
}
