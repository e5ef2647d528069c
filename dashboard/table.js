// Tables, with headings that sort them and links that turn their pages.

import { addressOf, changed } from "./address.js";
import { element } from "./dom.js";
import { quiet } from "./parts.js";
import { number } from "./words.js";

/** @import {Place} from "./address.js" */
/** @import {Page, Query} from "./api.js" */
/** @import {Child} from "./dom.js" */
/**
 * @typedef {{key: string, cells: (Child | Child[])[]}} Row Its key tells it from the others across refreshes.
 * @typedef {{title: string, sort?: string, isInverse?: boolean}} Column `sort` is what a first click asks for. An
 *   inverse column shows a time as how long ago it was.
 * @typedef {{place: Place, sort: string}} Sorting
 */

/** @param {Column[]} columns @param {Row[]} rows @param {string} whenEmpty @param {Sorting} [sorting] */
export function table(columns, rows, whenEmpty, sorting) {
  if (rows.length === 0) return quiet(whenEmpty);
  const row = (/** @type {Row} */ { key, cells }) => element("tr", { "data-key": key }, cells.map((cell) => element("td", {}, cell)));
  return element(
    "table",
    {},
    element("thead", {}, element("tr", {}, columns.map((column) => header(column, sorting)))),
    element("tbody", {}, rows.map(row)),
  );
}

/** @param {Column} column @param {Sorting} [sorting] */
function header({ title, sort, isInverse = false }, sorting) {
  if (!sort || !sorting) return element("th", { scope: "col" }, title);
  const opposite = sort.startsWith("-") ? sort.slice(1) : `-${sort}`;
  const isSorted = [sort, opposite].includes(sorting.sort);
  const direction = sorting.sort.startsWith("-") === isInverse ? "ascending" : "descending";
  const href = changed(sorting.place, { sort: sorting.sort === sort ? opposite : sort });
  return element("th", { scope: "col", "aria-sort": isSorted && direction }, element("a", { href }, title));
}

/** For a list that comes with its total. @param {Place} place @param {Page<unknown>} page */
export function pager(place, { items, next, previous, offset = 0, total = 0 }) {
  const range = items.length > 0 && `${number(offset + 1)}–${number(offset + items.length)} of ${number(total)}`;
  return pageLinks(place, range, previous === undefined ? null : { after: previous }, next ? { after: next } : null);
}

/** For a list that only leads onwards. The address keeps the way back. @param {Place} place @param {Page<unknown>} page */
export function trailPager(place, { next }) {
  const { after, trail } = place.query;
  const earlier = trail?.split(",") ?? [];
  const back = after ? { after: earlier.at(-1), trail: earlier.slice(0, -1).join() } : null;
  const onwards = next ? { after: next, trail: (after ? [...earlier, after] : []).join() } : null;
  return pageLinks(place, Boolean(back ?? onwards) && `Page ${earlier.length + (after ? 2 : 1)}`, back, onwards);
}

/** @param {Place} place @param {Child} position @param {Query | null} back @param {Query | null} onwards */
function pageLinks(place, position, back, onwards) {
  const turn = (/** @type {string} */ rel, /** @type {Query} */ cursor, /** @type {string} */ text) =>
    element("a", { rel, "data-key": rel, href: addressOf(place.path, { ...place.query, ...cursor }) }, text);
  return element(
    "nav",
    { class: "pager", "aria-label": "More" },
    back && turn("first", { after: undefined, trail: undefined }, "First page"),
    back && turn("prev", back, "← Previous page"),
    onwards && turn("next", onwards, "Next page →"),
    element("span", { class: "quiet" }, position),
  );
}
