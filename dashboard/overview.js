// The first page, and the list of problems.

import { get } from "./api.js";
import { card, filters, heading, link, pager, problemTable, quiet, sendTable, tiles } from "./parts.js";
import { plots } from "./plot.js";
import { PROBLEMS, count, duration, number } from "./words.js";

/** @import {Backlog, Message, Overview, Page, Send} from "./api.js" */
/** @import {Place} from "./parts.js" */

const DAY_MS = 86_400_000;

/** @param {Place} place */
export async function overview(place) {
  /** @type {Overview} */
  const fleet = await get("overview");
  /** @type {[Page<Send>, Page<Message>]} */
  const [sends, troubled] = await Promise.all([
    get("sends", { limit: 5 }),
    get("messages", { state: PROBLEMS.join(), sort: "-updated", since: fleet.now - DAY_MS, limit: 5 }),
  ]);
  const { online, offline, outbox } = fleet;
  return [
    heading("Overview"),
    tiles([
      { title: "Online", value: number(online), note: `of ${count(online + offline, "display")}`, tone: "good", href: "#/displays?online=true" },
      { title: "Offline", value: number(offline), note: "not connected now", tone: offline > 0 && "bad", href: "#/displays?online=false" },
      { title: "Outbox", value: number(outbox.messages), note: describe(outbox) },
      {
        title: "Time to drain",
        value: outbox.paced ? duration(Math.ceil(outbox.drain_seconds) * 1000) : "none",
        note: outbox.paced ? "for those that wait their turn" : "nothing waits its turn",
      },
    ]),
    filters(place, "minutes", [["", "Last 10 minutes"], ["60", "Last hour"]]),
    plots(fleet, place.query.minutes === "60" ? 60 : 10),
    card("Latest sends", sendTable(sends.items), sends.next && quiet(link("sends", {}, "All sends →"))),
    card(
      "Problems in the last 24 hours",
      problemTable(troubled.items, "Nothing has failed or expired."),
      quiet(link("problems", {}, "All problems →")),
    ),
  ];
}

/** @param {Backlog} outbox */
function describe({ messages, paced, on_their_way, running }) {
  /** @type {[number, string][]} */
  const parts = [
    [paced, "waiting their turn"],
    [messages - paced - on_their_way - running, "waiting for a display"],
    [on_their_way + running, "under way"],
  ];
  return parts.flatMap(([size, words]) => (size ? [`${number(size)} ${words}`] : [])).join(", ") || "empty";
}

/** @param {Place} place */
export async function problems(place) {
  /** @type {Page<Message>} */
  const page = await get("messages", { state: place.query.state ?? PROBLEMS.join(), sort: "-updated", after: place.query.after });
  return [
    heading("Problems", "Instructions that did not succeed, newest first."),
    filters(place, "state", [["", "all"], ...PROBLEMS.map((state) => [state, state])]),
    card("", problemTable(page.items, "There are none."), pager(place, page)),
  ];
}
