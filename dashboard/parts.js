// The pieces that pages are made of.

import { withQuery } from "./api.js";
import { element } from "./dom.js";
import { STATES, count, explanation, labelOf, moment, nameOf, number, stateOf } from "./words.js";

/** @import {Labelled, Message, Named, Page, Query, Send, Tally} from "./api.js" */
/** @import {Child} from "./dom.js" */
/** @typedef {{path: string, id: string, query: Record<string, string>}} Place */

/** @param {string} path @param {Query} query @param {...Child} text */
export const link = (path, query, ...text) => element("a", { href: `#/${withQuery(path, query)}` }, text);

/** Isolated, so that a name in another direction of writing leaves its neighbours alone. @param {Named} display */
export const displayLink = (display) =>
  link(`displays/${encodeURIComponent(display.channel)}`, {}, element("bdi", {}, nameOf(display)));

/** @param {Labelled} send @param {string | null} id */
export const sendLink = (send, id) => (id ? link(`sends/${id}`, {}, labelOf(send)) : labelOf(send));

/** @param {number} ms */
export const time = (ms) => element("time", { datetime: new Date(ms).toISOString() }, moment(ms));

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
      { class: "card tile", href },
      element("span", {}, title),
      element("strong", { class: tone }, value),
      element("small", { class: "quiet" }, note),
    );
  return element("div", { class: "tiles" }, all.map(tile));
}

/** @param {string[]} headings @param {(Child | Child[])[][]} rows @param {string} whenEmpty */
export function table(headings, rows, whenEmpty) {
  if (rows.length === 0) return quiet(whenEmpty);
  return element(
    "table",
    {},
    element("thead", {}, element("tr", {}, headings.map((text) => element("th", { scope: "col" }, text)))),
    element("tbody", {}, rows.map((cells) => element("tr", {}, cells.map((cell) => element("td", {}, cell))))),
  );
}

/** Links that each set one parameter. @param {Place} place @param {string} name @param {string[][]} choices */
export function filters({ path, query }, name, choices) {
  const choice = (/** @type {string[]} */ [value, text]) => {
    const anchor = link(path, { ...query, after: undefined, [name]: value }, text);
    if ((query[name] ?? "") === value) anchor.setAttribute("aria-current", "true");
    return anchor;
  };
  return element("nav", { "aria-label": "Filter" }, choices.map(choice));
}

/** @param {Place} place @param {Page<unknown>} page */
export const pager = ({ path, query }, { next }) =>
  element(
    "nav",
    { "aria-label": "More" },
    query.after && link(path, { ...query, after: undefined }, "← First page"),
    next && link(path, { ...query, after: next }, "Next page →"),
  );

/** The states that a send has messages in. @param {Send} send */
export function tally({ states }) {
  const names = /** @type {(keyof Tally)[]} */ (Object.keys(STATES));
  return names.filter((name) => states[name]).map((name) => ({ ...STATES[name], name, size: states[name] }));
}

/** @param {Send} send */
export const sizeOf = (send) => tally(send).reduce((sum, { size }) => sum + size, 0);

/** @param {Send} send */
export function bar(send) {
  let end = 0;
  const parts = tally(send).map(({ tone, size }) =>
    element("rect", { class: tone, x: (end += size) - size, width: size, height: 1 }),
  );
  return element("svg", { class: "bar", viewBox: `0 0 ${end} 1`, preserveAspectRatio: "none", "aria-hidden": "true" }, parts);
}

/** @param {Send[]} sends */
export function sendTable(sends) {
  const outcomes = (/** @type {Send} */ send) =>
    tally(send).flatMap(({ tone, size, word }, index) => [
      index > 0 && ", ",
      element("span", { class: tone }, `${number(size)} ${word}`),
    ]);
  const row = (/** @type {Send} */ send) => [
    sendLink(send, send.id),
    time(send.started),
    count(sizeOf(send), "message"),
    [...outcomes(send), bar(send)],
  ];
  return table(["Instruction", "Started", "Size", "Outcomes"], sends.map(row), "Nothing has been sent yet.");
}

/** What there is to say beyond the state. @param {Message} message @returns {Child[]} */
export const details = (message) => [
  (stateOf(message).tone !== "good" || message.reason) && explanation(message),
  message.output && element("pre", {}, message.output),
];

/** @param {Message[]} messages @param {string} whenEmpty */
export function problemTable(messages, whenEmpty) {
  const row = (/** @type {Message} */ message) => [
    displayLink(message),
    sendLink(message, message.send),
    badge(stateOf(message)),
    time(message.updated),
    details(message),
  ];
  return table(["Display", "Instruction", "Outcome", "When", "Why"], messages.map(row), whenEmpty);
}
