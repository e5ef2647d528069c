// A chart over time, drawn by uPlot. Its legend has the figures under the pointer, or else the latest.

import { element, update } from "./dom.js";
import uPlot from "./uplot/uPlot.esm.js";
import { duration, moment, number } from "./words.js";

/**
 * @typedef {{name: string, tone: string, values: (number | null)[]}} Series A null is a gap.
 * @typedef {{unit: keyof UNITS, times: number[], series: Series[]}} Figures
 */

const HEIGHT = 160;
const DELAY_MARKS_MS = [1, 10, 100, 1e3, 1e4, 12e4, 12e5];
/** The relay counts all longer delays together. */
export const LONGEST_DELAY_MS = 6e5;

/** @type {Record<"rate" | "delay", {scale: uPlot.Scale, axis: uPlot.Axis, series: uPlot.Series, show: (value: number) => string}>} */
const UNITS = {
  rate: {
    scale: { range: (_, _least, most) => [0, uPlot.rangeNum(0, Math.max(most, 1), 0.1, true)[1]] },
    axis: { values: (_, marks) => marks.map(number) },
    series: { width: 2, points: { show: false, filter: lonePoints } },
    show: number,
  },
  delay: {
    scale: { distr: 3, range: (_, _least, most) => [1, DELAY_MARKS_MS.find((mark) => mark >= Math.max(most, 1e3)) ?? 12e5] },
    axis: {
      splits: (_, _axis, _least, most) => DELAY_MARKS_MS.filter((mark) => mark <= most),
      filter: (_, marks) => marks,
      values: (_, marks) => marks.map(duration),
    },
    series: { paths: () => null, points: { show: true, size: 6 } },
    show: (ms) => (ms > LONGEST_DELAY_MS ? `over ${duration(LONGEST_DELAY_MS)}` : duration(ms)),
  },
};

/** A value between two gaps makes no line. @param {uPlot} plot @param {number} series */
function lonePoints(plot, series) {
  const values = Array.from(plot.data[series]);
  return [...values.keys()].filter((index) => values[index] !== null && (values[index - 1] ?? values[index + 1] ?? null) === null);
}

/** @param {string} name */
const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** @param {number} ms */
const timeOfDay = (ms) => new Date(ms).toLocaleTimeString(undefined, { timeStyle: "short" });

class Chart extends HTMLElement {
  static observedAttributes = ["figures"];

  /** @type {Figures} */
  #figures = { unit: "rate", times: [], series: [] };
  /** @type {uPlot | undefined} */
  #plot;
  #legend = element("dl", { class: "legend" });
  #resizing = new ResizeObserver(() => this.#plot?.setSize({ width: this.clientWidth, height: HEIGHT }));

  connectedCallback() {
    this.#plot = new uPlot(this.#options(), this.#data(), this);
    this.append(this.#legend);
    this.#showFigures();
    this.#resizing.observe(this);
  }

  disconnectedCallback() {
    this.#resizing.disconnect();
    this.#plot?.destroy();
  }

  attributeChangedCallback() {
    this.#figures = JSON.parse(this.getAttribute("figures") ?? "");
    this.#plot?.setData(this.#data());
    this.#showFigures();
  }

  /** @returns {uPlot.AlignedData} */
  #data() {
    return [this.#figures.times, ...this.#figures.series.map(({ values }) => values)];
  }

  /** @returns {uPlot.Options} */
  #options() {
    const unit = UNITS[this.#figures.unit];
    const axis = { stroke: colour("quiet"), grid: { stroke: colour("line"), width: 1 }, ticks: { show: false } };
    const lines = this.#figures.series.map(({ tone }) => ({
      ...unit.series,
      stroke: colour(tone),
      points: { ...unit.series.points, fill: colour(tone) },
    }));
    return {
      width: this.clientWidth,
      height: HEIGHT,
      ms: 1,
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false } },
      scales: { y: unit.scale },
      axes: [
        { ...axis, size: 28, space: 70, incrs: [1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60_000), values: (_, marks) => marks.map(timeOfDay) },
        { ...axis, size: 56, ...unit.axis },
      ],
      series: [{}, ...lines],
      hooks: { setCursor: [() => this.#showFigures()] },
    };
  }

  #showFigures() {
    const { unit, times, series } = this.#figures;
    const latest = times.findLastIndex((_, index) => series.some(({ values }) => values[index] !== null));
    const index = this.#plot?.cursor.idx ?? (latest < 0 ? times.length - 1 : latest);
    const entry = (/** @type {string} */ name, /** @type {string} */ text, tone = "quiet") =>
      element("div", {}, element("dt", { class: tone }, name), element("dd", {}, text));
    const figures = series.map(({ name, tone, values }) => {
      const value = values[index] ?? null;
      return entry(name, value === null ? "no data" : UNITS[unit].show(value), tone);
    });
    update(this.#legend, [entry("10 s from", moment(times[index] ?? 0)), ...figures]);
  }
}

customElements.define("beckon-chart", Chart);

/** @param {Figures} figures */
export const chart = (figures) => element("beckon-chart", { figures: JSON.stringify(figures) });
