// The overview's two plots.

import { element } from "./dom.js";
import { card } from "./parts.js";
import { duration, number } from "./words.js";

/** @import {Overview, Period} from "./api.js" */
/** @typedef {{name: string, tone: string, heights: (number | undefined)[]}} Series Heights are from 0 to 1. */

const PERIOD_MS = 10_000;
/** The upper ends of the API's `delays`. The last stands for anything longer. */
const DELAYS_MS = [5, 10, 25, 50, 100, 250, 500, 1e3, 2500, 5e3, 1e4, 3e4, 6e4, 12e4, 6e5, 6e5];
/** The scale is logarithmic. */
const DELAY_TOP_MS = 1e6;

/** @param {Overview} overview @param {number} minutes */
export function plots({ now, periods }, minutes) {
  const byStart = new Map(periods.map((period) => [period.start, period]));
  const length = (minutes * 60_000) / PERIOD_MS + 1;
  const shown = Array.from({ length }, (_, index) => byStart.get((Math.floor(now / PERIOD_MS) + 1 - length + index) * PERIOD_MS));
  return element("div", { class: "plots" }, rates(shown, minutes), delays(shown, minutes));
}

/** @param {(Period | undefined)[]} periods @param {number} minutes */
function rates(periods, minutes) {
  /** @type {["unsuccessful" | "succeeded" | "accepted", string, string][]} */
  const kinds = [["unsuccessful", "did not succeed", "bad"], ["succeeded", "succeeded", "good"], ["accepted", "accepted", "busy"]];
  const rate = (/** @type {typeof kinds[0][0]} */ kind) => periods.map((period) => (period?.[kind] ?? 0) / (PERIOD_MS / 1000));
  const peak = Math.max(...kinds.flatMap(([kind]) => rate(kind)));
  const decade = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  const top = decade * ([1, 2, 4, 6].find((step) => step * decade >= peak) ?? 10);
  const series = kinds.map(([kind, name, tone]) => ({ name, tone, heights: rate(kind).map((value) => value / top) }));
  const summary = `At most ${number(peak)} messages a second`;
  return card("Messages a second", plot(series, [top, top / 2, 0].map(number), minutes, summary, "line"));
}

/** @param {(Period | undefined)[]} periods @param {number} minutes */
function delays(periods, minutes) {
  const within = (/** @type {number} */ share) => periods.map((period) => period && quantile(period.delays, share));
  const heights = (/** @type {number} */ share) => within(share).map((ms) => ms && Math.log(ms) / Math.log(DELAY_TOP_MS));
  const series = [
    { name: "99% within", tone: "doubt", heights: heights(0.99) },
    { name: "half within", tone: "busy", heights: heights(0.5) },
  ];
  const slowest = Math.max(...within(0.99).map((ms) => ms ?? 0));
  const summary = slowest ? `99% were confirmed within ${duration(slowest)}` : "No deliveries";
  return card("Time until a display confirms", plot(series, ["1,000 s", "10 s", "100 ms", "1 ms"], minutes, summary, "dots"));
}

/** @param {number[]} counts @param {number} share */
function quantile(counts, share) {
  let left = share * counts.reduce((sum, count) => sum + count, 0);
  return left > 0 ? DELAYS_MS[counts.findIndex((count) => (left -= count) <= 0)] : undefined;
}

/** @param {Series[]} series @param {string[]} marks @param {number} minutes @param {string} summary @param {"line" | "dots"} style */
function plot(series, marks, minutes, summary, style) {
  const trace = (/** @type {Series} */ { tone, heights }) => {
    const points = heights.flatMap((height, index) =>
      height === undefined ? [] : [`${(index / (heights.length - 1)).toFixed(4)} ${(1 - height).toFixed(4)}`],
    );
    const path = style === "line" ? `M${points.join("L")}` : points.map((point) => `M${point}h0`).join("");
    return element("path", { class: `${tone} ${style}`, d: path });
  };
  const grid = marks.map((_, index) => `M0 ${index / (marks.length - 1)}h1`).join("");
  const axis = (/** @type {string} */ way, /** @type {string[]} */ texts) =>
    element("div", { class: `axis ${way}`, "aria-hidden": "true" }, texts.map((text) => element("span", {}, text)));
  return element(
    "div",
    { class: "plot" },
    axis("up", marks),
    element(
      "svg",
      { viewBox: "0 0 1 1", preserveAspectRatio: "none", role: "img", "aria-label": summary },
      element("path", { class: "grid", d: grid }),
      series.map(trace),
    ),
    axis("along", [`${minutes} min ago`, "now"]),
    element("div", { class: "legend" }, series.toReversed().map(({ name, tone }) => element("span", { class: tone }, name))),
  );
}
