// States, names, numbers and times, in plain words.

/** @import {Labelled, Message, Named, Tally} from "./api.js" */

/** @type {Record<keyof Tally, {word: string, tone: string, meaning: string}>} */
export const STATES = {
  done: { word: "done", tone: "good", meaning: "The agent carried it out." },
  sent: { word: "delivered", tone: "good", meaning: "The player's connection took it, which is all that a stock player can show." },
  received: { word: "running", tone: "busy", meaning: "The agent has it, and has not reported yet." },
  sending: { word: "under way", tone: "busy", meaning: "It was written to the display, which has not confirmed it yet." },
  queued: { word: "waiting", tone: "quiet", meaning: "It waits for its turn, or for the display to connect." },
  cancelled: { word: "cancelled", tone: "quiet", meaning: "It was withdrawn, and did not run." },
  replaced: { word: "replaced", tone: "quiet", meaning: "A newer standing instruction took its place." },
  unconfirmed: { word: "unconfirmed", tone: "doubt", meaning: "It may or may not have run." },
  expired: { word: "expired", tone: "bad", meaning: "It did not run." },
  rejected: { word: "rejected", tone: "bad", meaning: "It was turned down, and did not run." },
  failed: { word: "failed", tone: "bad", meaning: "The display tried, and it did not work." },
};

export const PROBLEMS = ["failed", "rejected", "expired", "unconfirmed"];

/** @param {Message} message */
export const stateOf = ({ state, final }) => STATES[state === "sent" && !final ? "sending" : state];

/* oxlint-disable no-control-regex */
/** Colours and cursor movements, titles and links, and the short escapes. */
const ESCAPES = /(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]?|\x1b\][^\x07\x1b\n]*\x07?|\x1b[ -/]*[0-~]?/g;
/** All but tabs and line feeds, and those that change the direction of the text around them. */
const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;
/* oxlint-enable no-control-regex */

/** A display's text, without what was meant for a terminal. @param {string} text */
export const plain = (text) => text.replace(ESCAPES, "").replace(/\r\n?/g, "\n").replace(CONTROLS, "");

/** @param {string} text */
export function sentence(text) {
  const words = plain(text).trim();
  return words.charAt(0).toUpperCase() + words.slice(1).replace(/\.?$/, ".");
}

/** @param {Message} message */
export function explanation(message) {
  const reason = message.reason ?? "";
  const status = message.exit_status && !reason.includes(`status ${message.exit_status}`) && `exit status ${message.exit_status}`;
  const details = [reason, status].flatMap((detail) => (detail ? [sentence(detail)] : []));
  return [...details, message.state === "failed" && reason ? "" : stateOf(message).meaning].join(" ");
}

/** A channel is a stock player's only secret, so lists show just its start. @param {Named} display */
export function nameOf({ name, channel }) {
  const length = channel.startsWith("beckon-") ? 15 : 12;
  return name ?? (channel.length > length + 4 ? `${channel.slice(0, length)}…` : channel);
}

/** @param {Labelled} send */
export const labelOf = ({ label, guessed }) => (guessed ? `probably a ${label}` : label);

/** @param {number} value */
export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });

/** @param {number} value @param {string} noun */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} ms */
export function duration(ms) {
  /** @type {[number, string][]} */
  const units = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"], [1000, "s"]];
  const [size, unit] = units.find(([length]) => ms >= (length === 1000 ? 1 : 2) * length) ?? [1, "ms"];
  return `${number(ms < 10 * size ? ms / size : Math.round(ms / size))} ${unit}`;
}

/** With its date, unless that is today. @param {number} ms */
export function moment(ms) {
  const date = new Date(ms);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, { dateStyle: isToday ? undefined : "medium", timeStyle: "medium" });
}

/** @param {string} address */
export const host = (address) => address.replace(/:\d+$/, "").replace(/^\[|\]$/g, "");
