// The list of sends, and one send's outcomes.

import { get } from "./api.js";
import { element } from "./dom.js";
import { choices, field, filterForm, timeChoices, timeFields, timeRange } from "./filters.js";
import { badge, card, details, displayLink, heading, quiet, sendLink, tiles, time } from "./parts.js";
import { pager, table, trailPager } from "./table.js";
import { STATES, count, duration, labelOf, number, stateOf } from "./words.js";

/** @import {Place} from "./address.js" */
/** @import {Message, Page, Send, Tally} from "./api.js" */

const SEND_COLUMNS = [{ title: "Instruction" }, { title: "Started" }, { title: "Size" }, { title: "Outcomes" }];
const MESSAGE_COLUMNS = [
  { title: "Display", sort: "name" },
  { title: "Outcome", sort: "-state" },
  { title: "When", sort: "-updated" },
  { title: "Details" },
];

/** @param {Place} place */
export async function sends(place) {
  const { label, after } = place.query;
  /** @type {Page<Send>} */
  const page = await get("sends", { search: label, after, limit: 50, ...timeRange(place) });
  return [
    heading("Sends", "Newest first. A Xibo CMS's messages are grouped when they come in a burst."),
    filterForm([field(place, "label", "Instruction or id"), ...timeFields(place)]),
    timeChoices(place),
    card("", sendTable(page.items, "There are none."), trailPager(place, page)),
  ];
}

/** @param {Send[]} all @param {string} whenEmpty */
export function sendTable(all, whenEmpty) {
  const outcomes = (/** @type {Send} */ found) =>
    tally(found).flatMap(({ tone, size, word }, index) => [index > 0 && ", ", element("span", { class: tone }, `${number(size)} ${word}`)]);
  const row = (/** @type {Send} */ found) => ({
    key: found.id,
    cells: [sendLink(found, found.id), time(found.started), count(sizeOf(found), "message"), [...outcomes(found), bar(found)]],
  });
  return table(SEND_COLUMNS, all.map(row), whenEmpty);
}

/** The states that a send has messages in. @param {Send} send */
function tally({ states }) {
  const names = /** @type {(keyof Tally)[]} */ (Object.keys(STATES));
  return names.filter((name) => states[name]).map((name) => ({ ...STATES[name], name, size: states[name] }));
}

/** @param {Send} found */
const sizeOf = (found) => tally(found).reduce((sum, { size }) => sum + size, 0);

/** @param {Send} found */
function bar(found) {
  let end = 0;
  const parts = tally(found).map(({ tone, size }) => element("rect", { class: tone, x: (end += size) - size, width: size, height: 1 }));
  return element("svg", { class: "bar", viewBox: `0 0 ${end} 1`, preserveAspectRatio: "none", "aria-hidden": "true" }, parts);
}

/** @param {Place} place */
export async function send(place) {
  const { show = "", display, sort = "name", after } = place.query;
  const filter = ["away", "back", "stayed"].includes(show) ? { link: show } : { state: show };
  /** @type {[Send, Page<Message>]} */
  const [found, page] = await Promise.all([
    get(`sends/${encodeURIComponent(place.id)}`),
    get("messages", { send: place.id, search: display, sort, after, ...filter }),
  ]);
  const { away = 0, back = 0 } = found;
  const states = tally(found);
  const links = [
    { title: "came back", value: number(back), note: "Dropped off afterwards, and is online now.", tone: "good" },
    { title: "still away", value: number(away), note: "Dropped off afterwards, and is offline now.", tone: away > 0 && "bad" },
  ];
  const shown = [
    ["", "all"],
    ...states.filter(({ name }) => name !== "sending").map(({ name, word }) => [name, word]),
    ...(away + back ? [["back", "came back"], ["away", "still away"], ["stayed", "did not drop off"]] : []),
  ];
  const row = (/** @type {Message} */ message) => ({
    key: message.id,
    cells: [displayLink(message), badge(stateOf(message)), time(message.updated), [...details(message), aftermath(message)]],
  });
  return [
    heading(labelOf(found), `${recipients(found)}, at `, time(found.started), ...(found.act_at ? [", to run at ", time(found.act_at)] : []), `. Send ${found.id}.`),
    found.guessed && quiet("The seal hides the action from the relay. This is what Xibo sends at that priority."),
    bar(found),
    tiles([
      ...states.map(({ word, size, meaning, tone }) => ({ title: word, value: number(size), note: meaning, tone })),
      ...(away + back ? links : []),
    ]),
    filterForm([field(place, "display", "Display or group")]),
    choices(place, "show", shown),
    card("", table(MESSAGE_COLUMNS, page.items.map(row), "There are none.", { place, sort }), pager(place, page)),
  ];
}

/** @param {Send} send */
function recipients(send) {
  const displays = count(send.displays ?? 0, "display");
  return sizeOf(send) === send.displays ? `To ${displays}` : `${count(sizeOf(send), "message")} to ${displays}`;
}

/** @param {Message} message */
function aftermath({ dropped_off, came_back }) {
  if (dropped_off === null) return null;
  const outcome = came_back === null ? "is offline now" : `came back${came_back - dropped_off >= 1000 ? ` ${duration(came_back - dropped_off)} later` : ""}`;
  return element("div", { class: came_back === null && "bad" }, "Dropped off at ", time(dropped_off), `, and ${outcome}.`);
}
