// The list of groups.

import { get } from "./api.js";
import { element } from "./dom.js";
import { field, filterForm } from "./filters.js";
import { card, elapsed, groupLink, heading } from "./parts.js";
import { pager, table } from "./table.js";
import { count, number } from "./words.js";

/** @import {Place} from "./address.js" */
/** @import {Group, Page} from "./api.js" */
/** @import {Sorting} from "./table.js" */

const COLUMNS = [
  { title: "Group", sort: "name" },
  { title: "Displays", sort: "-displays" },
  { title: "Online", sort: "-online" },
  { title: "Offline", sort: "-offline" },
  { title: "Longest outage", sort: "offline_since", isInverse: true },
];

/** @param {Place} place */
export async function groups(place) {
  const { name, sort = "name", after } = place.query;
  /** @type {Page<Group>} */
  const page = await get("groups", { search: name, sort, after });
  const whenEmpty = name ? "None matches." : "No display is in a group. Use `beckon group add`, or import a list.";
  return [
    heading("Groups", count(page.total ?? 0, "group")),
    filterForm([field(place, "name", "Name")]),
    card("", groupTable(page.items, whenEmpty, { place, sort }), pager(place, page)),
  ];
}

/** @param {Group[]} all @param {string} whenEmpty @param {Sorting} [sorting] */
export function groupTable(all, whenEmpty, sorting) {
  const row = (/** @type {Group} */ { name, online, offline, offline_since }) => ({
    key: name,
    cells: [
      groupLink(name),
      count(online + offline, "display"),
      `${number(online)} online`,
      offline > 0 && groupLink(name, { online: "false", sort: "since" }, element("span", { class: "bad" }, `${number(offline)} offline`)),
      offline_since !== null && elapsed(offline_since),
    ],
  });
  return table(COLUMNS, all.map(row), whenEmpty, sorting);
}
