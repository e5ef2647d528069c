// Watching whether the relay answers. It has a timer of its own, since a page may be slow for other reasons.

import { illHealth, token } from "./api.js";
import { sentence } from "./words.js";

/** Together they are the longest that a hung relay goes unannounced. */
const PAUSE_MS = 1500;
const ANSWER_MS = 2500;

const SILENT = "The relay does not answer. What you see may be out of date. Trying again…";
const STOPPING = "This relay is about to stop, and is closing its displays' connections. It still accepts messages.";

/** `report` is given what is wrong, or nothing. @param {(trouble: string) => void} report */
export async function watchHealth(report) {
  if (token.get() && !document.hidden) {
    const overdue = setTimeout(() => report(SILENT), ANSWER_MS);
    const trouble = await illHealth().then(describe, () => SILENT);
    clearTimeout(overdue);
    report(trouble);
  }
  setTimeout(() => watchHealth(report), PAUSE_MS);
}

/** @param {string} reason */
function describe(reason) {
  if (reason === "the relay is stopping") return STOPPING;
  return reason && `The relay cannot store messages. ${sentence(reason)}`;
}
