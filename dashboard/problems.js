// The list of messages that did not succeed.

import { get } from "./api.js";
import { faultyDevices } from "./devices.js";
import { choices, field, filterForm, timeChoices, timeFields, timeRange } from "./filters.js";
import { badge, card, details, displayLink, heading, link, sendLink, time } from "./parts.js";
import { pager, table } from "./table.js";
import { PROBLEMS, count, stateOf } from "./words.js";

/** @import {Place} from "./address.js" */
/** @import {Message, Page} from "./api.js" */
/** @import {Sorting} from "./table.js" */

const COLUMNS = [
  { title: "Display", sort: "name" },
  { title: "Instruction" },
  { title: "Outcome", sort: "state" },
  { title: "When", sort: "-updated" },
  { title: "Why" },
];

/** @param {Place} place */
export async function problems(place) {
  const { state = PROBLEMS.join(), display, channel, sort = "-updated", after } = place.query;
  /** @type {Page<Message>} */
  const page = await get("messages", { state, search: display, channel, sort, after, ...timeRange(place) });
  const ofOne = channel ? [" on ", link(`displays/${encodeURIComponent(channel)}`, {}, "one display")] : [];
  return [
    heading("Problems", `${count(page.total ?? 0, "instruction")} did not succeed`, ...ofOne),
    filterForm([field(place, "display", "Display or group"), ...timeFields(place)]),
    choices(place, "state", [["", "all"], ...PROBLEMS.map((name) => [name, name])]),
    timeChoices(place),
    card("", problemTable(page.items, "There are none.", { place, sort }), pager(place, page)),
    !channel && (await faultyDevices()),
  ];
}

/** @param {Message[]} messages @param {string} whenEmpty @param {Sorting} [sorting] */
export function problemTable(messages, whenEmpty, sorting) {
  const row = (/** @type {Message} */ message) => ({
    key: message.id,
    cells: [displayLink(message), sendLink(message, message.send), badge(stateOf(message)), time(message.updated), details(message)],
  });
  return table(COLUMNS, messages.map(row), whenEmpty, sorting);
}
