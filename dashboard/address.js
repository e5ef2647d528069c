// The part of the address after `#/`, which says what to show.

import { withQuery } from "./api.js";

/** @import {Query} from "./api.js" */
/** @typedef {{path: string, section: string, id: string, query: Record<string, string>}} Place */

export class BadAddress extends Error {}

/** @returns {Place} */
export function here() {
  const [, path = "", query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const [section, ...rest] = path.split("/");
  return { path, section, id: decode(rest.join("/")), query: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} text */
function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    // The relay will say that it knows no such thing.
    return text;
  }
}

/** @param {string} path @param {Query} query */
export const addressOf = (path, query = {}) => `#/${withQuery(path, query)}`;

/** The first page of the same list, with some parameters changed. @param {Place} place @param {Query} changes */
export const changed = ({ path, query }, changes) => addressOf(path, { ...query, after: undefined, trail: undefined, ...changes });
