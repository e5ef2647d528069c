// The first page.

import { get, now } from "./api.js";
import { faultyDevices } from "./devices.js";
import { choices } from "./filters.js";
import { groupTable } from "./groups.js";
import { card, heading, link, quiet, tiles } from "./parts.js";
import { plots } from "./plot.js";
import { problemTable } from "./problems.js";
import { sendTable } from "./sends.js";
import { webhooks } from "./webhooks.js";
import { PROBLEMS, count, duration, number } from "./words.js";

/** @import {Place} from "./address.js" */
/** @import {Backlog, Group, Message, Overview, Page, Send} from "./api.js" */
/** @import {Child} from "./dom.js" */

const DAY_MS = 86_400_000;

/** @param {Place} place */
export async function overview(place) {
  /** @type {[Overview, Page<Group>, Page<Send>, Page<Message>, Child, Child]} */
  const [fleet, groups, sends, troubled, devices, receivers] = await Promise.all([
    get("overview"),
    get("groups", { sort: "-offline", limit: 5 }),
    get("sends", { limit: 5 }),
    get("messages", { state: PROBLEMS.join(), sort: "-updated", since: Math.round(now()) - DAY_MS, limit: 5 }),
    faultyDevices(),
    webhooks(),
  ]);
  const { online, offline, outbox } = fleet;
  return [
    heading("Overview"),
    tiles([
      { title: "Online", value: number(online), note: `of ${count(online + offline, "display")}`, tone: "good", href: "#/displays?online=true" },
      { title: "Offline", value: number(offline), note: "not connected now", tone: offline > 0 && "bad", href: "#/displays?online=false&sort=since" },
      { title: "Outbox", value: number(outbox.messages), note: describe(outbox) },
      {
        title: "Time to drain",
        value: outbox.paced ? duration(Math.ceil(outbox.drain_seconds) * 1000) : "none",
        note: outbox.paced ? "for those that wait their turn" : "nothing waits its turn",
      },
    ]),
    choices(place, "minutes", [["", "Last 10 minutes"], ["60", "Last hour"]]),
    plots(fleet, place.query.minutes === "60" ? 60 : 10),
    groups.items.length > 0 &&
      card(
        "Groups with displays offline",
        groupTable(groups.items.filter((group) => group.offline > 0), "There are none."),
        quiet(link("groups", { sort: "-offline" }, "All groups →")),
      ),
    devices,
    card("Latest sends", sendTable(sends.items, "Nothing has been sent yet."), sends.next && quiet(link("sends", {}, "All sends →"))),
    card(
      `${count(troubled.total ?? 0, "problem")} in the last 24 hours`,
      problemTable(troubled.items, "Nothing has failed or expired."),
      quiet(link("problems", {}, "All problems →")),
    ),
    receivers,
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
