// What the overview's two plots show.

import { LONGEST_DELAY_MS, chart } from "./chart.js";
import { element } from "./dom.js";
import { card } from "./parts.js";

/** @import {Overview} from "./api.js" */

const PERIOD_MS = 10_000;
/** A rate over less time than this is mostly noise. */
const LEAST_COUNTED_MS = 2000;
/** The upper ends of the API's `delays`. The last stands for anything longer. */
const DELAYS_MS = [5, 10, 25, 50, 100, 250, 500, 1e3, 2500, 5e3, 1e4, 3e4, 6e4, 12e4, LONGEST_DELAY_MS, 2 * LONGEST_DELAY_MS];

/** Only finished periods are shown, and those from before the relay began to count are gaps. @param {Overview} overview @param {number} minutes */
export function plots({ now, counted_since, periods }, minutes) {
  const byStart = new Map(periods.map((period) => [period.start, period]));
  const length = (minutes * 60_000) / PERIOD_MS - 1;
  const end = now - (now % PERIOD_MS);
  const times = Array.from({ length }, (_, index) => end - (length - index) * PERIOD_MS);
  const countedMs = (/** @type {number} */ start) => Math.min(PERIOD_MS, start + PERIOD_MS - counted_since);

  const rates = (/** @type {"accepted" | "succeeded" | "unsuccessful"} */ kind) =>
    times.map((start) => (countedMs(start) < LEAST_COUNTED_MS ? null : (1000 * (byStart.get(start)?.[kind] ?? 0)) / countedMs(start)));
  const rateSeries = [
    { name: "accepted", tone: "busy", values: rates("accepted") },
    { name: "succeeded", tone: "good", values: rates("succeeded") },
    { name: "did not succeed", tone: "bad", values: rates("unsuccessful") },
  ];
  const delays = (/** @type {number} */ share) => times.map((start) => quantile(byStart.get(start)?.delays ?? [], share));
  const delaySeries = [
    { name: "99% within", tone: "doubt", values: delays(0.99) },
    { name: "half within", tone: "busy", values: delays(0.5) },
  ];
  return element(
    "div",
    { class: "plots" },
    card("Messages a second", chart({ unit: "rate", times, series: rateSeries })),
    card("Time until a display confirms", chart({ unit: "delay", times, series: delaySeries })),
  );
}

/** @param {number[]} counts @param {number} share */
function quantile(counts, share) {
  let left = share * counts.reduce((sum, count) => sum + count, 0);
  return left > 0 ? DELAYS_MS[counts.findIndex((count) => (left -= count) <= 0)] : null;
}
