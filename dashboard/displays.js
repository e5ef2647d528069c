// The list of displays, and one display's timeline.

import { Refused, get } from "./api.js";
import { deviceFacts } from "./devices.js";
import { element } from "./dom.js";
import { choices, field, filterForm } from "./filters.js";
import { badge, card, displayLink, elapsed, groupLink, heading, link, time } from "./parts.js";
import { sendTable } from "./sends.js";
import { pager, table } from "./table.js";
import { timeline } from "./timeline.js";
import { count, duration, host, nameOf, plain, sentence } from "./words.js";

/** @import {Place} from "./address.js" */
/** @import {Display, Page, Presence, Send, Timeline} from "./api.js" */
/** @import {Child} from "./dom.js" */

const COLUMNS = [
  { title: "Display", sort: "name" },
  { title: "Status", sort: "status" },
  { title: "Groups", sort: "groups" },
  { title: "For", sort: "since", isInverse: true },
  { title: "Address", sort: "address" },
  { title: "Kind", sort: "kind" },
];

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
  groups.length > 0 && element("span", { class: "groups" }, groups.flatMap((group, index) => [index > 0 && ", ", groupLink(group)]));

/** @param {Place} place @param {string} problem */
function selectorForm(place, problem) {
  const hints = { placeholder: "north and menu and offline-for:1h", "aria-invalid": problem !== "" && "true", "aria-describedby": "where-problem" };
  return filterForm([field(place, "where", "Where", hints)], element("p", { id: "where-problem", class: "bad", role: "alert" }, problem));
}

/** @param {Place} place */
export async function displays(place) {
  const { search, online, where, sort = "name", after } = place.query;
  /** @type {Page<Display>} */
  let page;
  try {
    page = await get("displays", { search, online, where, sort, after });
  } catch (error) {
    if (!(error instanceof Refused && error.status === 400 && error.message.startsWith("where"))) throw error;
    // The form stays, so that the selector can be corrected.
    return [heading("Displays", "The relay refused this selector."), selectorForm(place, error.message)];
  }
  /** @type {Page<Send> | null} */
  const sends = search ? await get("sends", { search, limit: 5 }) : null;
  const row = (/** @type {Display} */ { presence, groups, ...named }) => ({
    key: named.channel,
    cells: [
      displayLink(named),
      status(presence),
      groupList(groups),
      presence && elapsed(presence.since),
      presence && host(presence.address),
      presence && kind(presence),
    ],
  });
  const whenEmpty = search || online || where || after ? "None matches." : "No display has connected yet.";
  return [
    heading("Displays", count(page.total ?? 0, "display"), search && ` found for “${search}”`),
    selectorForm(place, ""),
    choices(place, "online", [["", "all"], ["true", "online"], ["false", "offline"]]),
    card("", table(COLUMNS, page.items.map(row), whenEmpty, { place, sort }), pager(place, page)),
    sends !== null && sends.items.length > 0 && card("Sends", sendTable(sends.items, ""), sends.next && link("sends", { label: search }, "All that match →")),
  ];
}

/** @param {Place} place */
export async function display(place) {
  /** @type {Timeline} */
  const found = await get(`displays/${encodeURIComponent(place.id)}`);
  const { presence } = found;
  return [
    heading(nameOf(found), status(presence), ...(presence ? [" for ", elapsed(presence.since), ", since ", time(presence.since)] : [])),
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
    ...deviceFacts(presence?.agent),
    ["Release", plain(presence?.release ?? "")],
    ["Content version", presence?.agent?.content_version?.toString()],
    ["Problems", link("problems", { channel }, "Show only its problems")],
    ["Channel", element("code", {}, channel)],
  ];
  return element("dl", {}, all.flatMap(([name, value]) => (value ? [element("dt", {}, name), element("dd", {}, value)] : [])));
}
