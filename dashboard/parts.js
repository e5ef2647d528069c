// The small pieces that pages are made of.

import { addressOf } from "./address.js";
import { now } from "./api.js";
import { element } from "./dom.js";
import { outputBlock } from "./output.js";
import { duration, explanation, labelOf, moment, nameOf, stateOf } from "./words.js";

/** @import {Labelled, Message, Named, Query} from "./api.js" */
/** @import {Child} from "./dom.js" */

/** @param {string} path @param {Query} query @param {...Child} text */
export const link = (path, query, ...text) => element("a", { href: addressOf(path, query) }, text);

/** Isolated, so that a name in another direction of writing leaves its neighbours alone. @param {Named} display */
export const displayLink = (display) =>
  link(`displays/${encodeURIComponent(display.channel)}`, {}, element("bdi", {}, nameOf(display)));

/** To the group's displays. @param {string} group @param {Query} query @param {Child} text */
export const groupLink = (group, query = {}, text = element("bdi", {}, group)) =>
  link("displays", { where: `"${group.replace(/["\\]/g, "\\$&")}"`, ...query }, text);

/** @param {Labelled} send @param {string | null} id */
export const sendLink = (send, id) => (id ? link(`sends/${id}`, {}, labelOf(send)) : labelOf(send));

/** @param {number} ms */
export function time(ms) {
  const date = new Date(ms);
  // A sender may give any number as a set time.
  return element("time", { datetime: date.toJSON() ?? undefined }, moment(ms));
}

/** How long it has been since then. @param {number} ms */
export function elapsed(ms) {
  const seconds = Math.max(1, Math.floor((now() - ms) / 1000));
  return element("span", { class: "elapsed", title: `Since ${moment(ms)}` }, duration(seconds * 1000));
}

/** @param {{word: string, tone: string}} state */
export const badge = ({ word, tone }) => element("span", { class: `state ${tone}` }, word);

/** @param {...Child} text */
export const quiet = (...text) => element("p", { class: "quiet" }, text);

/** @param {string} title @param {...Child} under */
export const heading = (title, ...under) => element("div", {}, element("h1", {}, title), quiet(...under));

/** @param {string} title @param {...Child} content */
export const card = (title, ...content) =>
  element("section", { class: "card" }, title && element("h2", {}, title), content);

/** @param {{title: string, value: string, note?: string, tone?: string | false, href?: string}[]} all */
export function tiles(all) {
  const tile = (/** @type {typeof all[0]} */ { title, value, note, tone, href }) =>
    element(
      href ? "a" : "div",
      { class: "card tile", href, "data-key": title },
      element("span", {}, title),
      element("strong", { class: tone }, value),
      element("small", { class: "quiet" }, note),
    );
  return element("div", { class: "tiles" }, all.map(tile));
}

/** What there is to say beyond the state. @param {Message} message @returns {Child[]} */
export const details = (message) => [
  (stateOf(message).tone !== "good" || message.reason) && explanation(message),
  message.output && outputBlock(message.output),
];
