// How the relay's webhooks stand.

import { get } from "./api.js";
import { badge, card, time } from "./parts.js";
import { table } from "./table.js";
import { count, moment, number, sentence } from "./words.js";

/** @import {Webhook} from "./api.js" */

const COLUMNS = [{ title: "Receiver" }, { title: "Status" }, { title: "Displays" }, { title: "Last delivered" }, { title: "Backlog" }];

/** @param {Webhook} webhook */
function status({ error, displays }) {
  if (error) return badge({ word: "failing", tone: "bad" });
  return badge(displays === 0 ? { word: "matches nothing", tone: "doubt" } : { word: "no error", tone: "good" });
}

/** @param {Webhook} webhook */
function backlog({ waiting, waiting_since, set_aside, dropped, error }) {
  const parts = [
    waiting_since !== null && `${number(waiting)} waiting since ${moment(waiting_since)}.`,
    set_aside > 0 && `${number(set_aside)} set aside.`,
    dropped > 0 && `${number(dropped)} dropped.`,
    error && sentence(error),
  ];
  return parts.filter(Boolean).join(" ") || "Empty.";
}

/** Nothing, if the relay has none. */
export async function webhooks() {
  /** @type {Webhook[]} */
  const all = await get("webhooks");
  const rows = all.map((webhook, index) => ({
    key: String(index),
    cells: [
      webhook.host,
      status(webhook),
      webhook.where === null ? "All" : `${count(webhook.displays ?? 0, "display")}: ${webhook.where}`,
      webhook.last_delivered === null ? "Never" : time(webhook.last_delivered),
      backlog(webhook),
    ],
  }));
  return rows.length > 0 && card("Webhooks", table(COLUMNS, rows, ""));
}
