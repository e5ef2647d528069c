// The admin API, and the token for it.

/**
 * @template T
 * @typedef {{items: T[], next: string | null, total?: number, offset?: number, previous?: string}} Page
 */
/**
 * @typedef {{start: number, accepted: number, succeeded: number, unsuccessful: number, delays: number[]}} Period
 * @typedef {{messages: number, paced: number, on_their_way: number, running: number, drain_seconds: number}} Backlog
 * @typedef {{now: number, counted_since: number, online: number, offline: number, outbox: Backlog, periods: Period[]}} Overview
 * @typedef {{version: string, skew_ms: number, content_version: number | null}} Agent
 * @typedef {{online: boolean, since: number, last_seen: number, transport: string, address: string,
 *   agent: Agent | null, release?: string, last_end: string | null}} Presence
 * @typedef {{channel: string, name: string | null}} Named
 * @typedef {Named & {groups: string[], presence: Presence | null}} Display
 * @typedef {{since: number, until: number, address: string, reason: string}} Departure
 * @typedef {Display & {departures: Departure[]}} Timeline
 * @typedef {{label: string, guessed: boolean}} Labelled
 * @typedef {"queued" | "sent" | "received" | "done" | "failed" | "rejected" | "expired" | "cancelled" | "unconfirmed"
 *   | "replaced"} State
 * @typedef {Record<State | "sending", number>} Tally
 * @typedef {Named & Labelled & {send: string | null, state: State, final: boolean, accepted: number, updated: number,
 *   reason?: string, exit_status?: number, output?: string, dropped_off: number | null, came_back: number | null}} Message
 * @typedef {Labelled & {id: string, started: number, updated: number, states: Tally,
 *   act_at?: number, displays?: number, away?: number, back?: number}} Send
 * @typedef {Record<string, string | number | undefined>} Query
 */

const TOKEN = "beckon-admin-token";

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  /** @param {string} text */
  set: (text) => sessionStorage.setItem(TOKEN, text.trim()),
  forget: () => sessionStorage.removeItem(TOKEN),
};

export class Refused extends Error {
  /** @param {number} status @param {string} reason */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** @param {string} path @param {Query} query */
export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return text ? `${path}?${text}` : path;
}

/** @param {string} path @param {Query} query @returns {Promise<any>} */
export async function get(path, query = {}) {
  const secret = token.get() ?? "";
  if (!/^[!-~]+$/.test(secret)) throw new Refused(401, "");
  const response = await fetch(withQuery(`api/v1/${path}`, query), {
    headers: { authorization: `Bearer ${secret}` },
    signal: AbortSignal.timeout(15_000),
  });
  const body = await response.json();
  if (!response.ok) throw new Refused(response.status, body.error);
  return body;
}

/** Why the relay is not healthy, or nothing. */
export async function illHealth() {
  const response = await fetch("healthz", { signal: AbortSignal.timeout(15_000) });
  return response.ok ? "" : response.text();
}
