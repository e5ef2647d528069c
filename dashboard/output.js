// What a display's program has printed.

import { element } from "./dom.js";
import { count, plain } from "./words.js";

/** An agent begins with this when it has left out the start. */
const CUT = "[…]";
/** The cut may fall inside a colour code. */
const CUT_CODE = /(?<=^\[…\])[[\d;]+m/;
const MAX_OPEN_LINES = 3;
const MAX_OPEN_LENGTH = 240;

/** @param {string} output */
export function outputBlock(output) {
  const text = plain(output).replace(CUT_CODE, "").trimEnd();
  const lines = text.split("\n").length;
  const block = element("pre", { dir: "ltr" }, text);
  const isCut = output.startsWith(CUT);
  if (!isCut && lines <= MAX_OPEN_LINES && text.length <= MAX_OPEN_LENGTH) return block;
  const size = isCut ? `the last ${count(lines, "line")}. The start was cut off` : count(lines, "line");
  return element("details", {}, element("summary", {}, `Output: ${size}`), block);
}
