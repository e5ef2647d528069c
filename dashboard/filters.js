// Narrowing a list. Each choice is kept in the address.

import { BadAddress, changed } from "./address.js";
import { now } from "./api.js";
import { element } from "./dom.js";

/** @import {Place} from "./address.js" */
/** @import {Attributes, Child} from "./dom.js" */

const HOUR_MS = 3_600_000;

/** Links that each set one parameter. @param {Place} place @param {string} name @param {string[][]} all */
export function choices(place, name, all) {
  const choice = (/** @type {string[]} */ [value, text]) => {
    const isCurrent = (place.query[name] ?? "") === value;
    return element("a", { href: changed(place, { [name]: value }), "aria-current": isCurrent && "true", "data-key": value }, text);
  };
  return element("nav", { "aria-label": "Filter" }, all.map(choice));
}

/** @param {Place} place @param {string} name @param {string} label @param {Attributes} attributes */
export function field(place, name, label, attributes = {}) {
  const typedAsIs = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return element("label", {}, label, element("input", { name, value: place.query[name], ...typedAsIs, ...attributes }));
}

/** `main.js` puts its fields in the address. @param {Child[]} fields @param {Child} [under] */
export const filterForm = (fields, under) => element("form", { class: "filter" }, fields, element("button", {}, "Show"), under);

/** @param {Place} place */
export const timeFields = (place) => [
  field(place, "from", "From", { type: "datetime-local" }),
  field(place, "to", "To", { type: "datetime-local" }),
];

/** @param {Place} place */
export const timeChoices = (place) => choices(place, "hours", [["", "any time"], ["1", "last hour"], ["24", "last 24 hours"]]);

/** What the time fields and choices ask for, as the API takes it. @param {Place} place */
export function timeRange({ query: { from, to, hours } }) {
  const starts = [from && Date.parse(from), hours && Math.round(now() - Number(hours) * HOUR_MS)].filter((start) => typeof start === "number");
  const since = starts.length > 0 ? Math.max(...starts) : undefined;
  const until = to ? Date.parse(to) : undefined;
  if (Number.isNaN(since) || Number.isNaN(until)) throw new BadAddress("it has a time that cannot be read");
  return { since, until };
}
