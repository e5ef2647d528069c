// The list of sends, and one send's outcomes.

import { get } from "./api.js";
import { element } from "./dom.js";
import { badge, bar, card, details, displayLink, filters, heading, pager, quiet, sendTable, sizeOf, table, tally, tiles, time } from "./parts.js";
import { count, duration, labelOf, number, stateOf } from "./words.js";

/** @import {Message, Page, Send} from "./api.js" */
/** @import {Place} from "./parts.js" */

/** @param {Place} place */
export async function sends(place) {
  /** @type {Page<Send>} */
  const page = await get("sends", { after: place.query.after, limit: 50 });
  return [
    heading("Sends", "Newest first. A Xibo CMS's messages are grouped when they come in a burst."),
    card("", sendTable(page.items), pager(place, page)),
  ];
}

/** @param {Place} place */
export async function send(place) {
  const { show = "", after } = place.query;
  const filter = ["away", "back", "stayed"].includes(show) ? { link: show } : { state: show };
  /** @type {[Send, Page<Message>]} */
  const [found, page] = await Promise.all([
    get(`sends/${encodeURIComponent(place.id)}`),
    get("messages", { send: place.id, after, ...filter }),
  ]);
  const { away = 0, back = 0 } = found;
  const states = tally(found);
  const links = [
    { title: "came back", value: number(back), note: "Dropped off afterwards, and is online now.", tone: "good" },
    { title: "still away", value: number(away), note: "Dropped off afterwards, and is offline now.", tone: away > 0 && "bad" },
  ];
  const choices = [
    ["", "all"],
    ...states.filter(({ name }) => name !== "sending").map(({ name, word }) => [name, word]),
    ...(away + back ? [["back", "came back"], ["away", "still away"], ["stayed", "did not drop off"]] : []),
  ];
  const row = (/** @type {Message} */ message) => [
    displayLink(message),
    badge(stateOf(message)),
    time(message.updated),
    [...details(message), aftermath(message)],
  ];
  return [
    heading(labelOf(found), `${recipients(found)}, at `, time(found.started), ...(found.act_at ? [", to run at ", time(found.act_at)] : []), `. Send ${found.id}.`),
    found.guessed && quiet("The seal hides the action from the relay. This is what Xibo sends at that priority."),
    bar(found),
    tiles([
      ...states.map(({ word, size, meaning, tone }) => ({ title: word, value: number(size), note: meaning, tone })),
      ...(away + back ? links : []),
    ]),
    filters(place, "show", choices),
    card("", table(["Display", "Outcome", "When", "Details"], page.items.map(row), "There are none."), pager(place, page)),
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
