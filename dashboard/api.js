// The admin API, and the token for it.

/**
 * @template T
 * @typedef {{items: T[], next: string | null, total?: number, offset?: number, previous?: string}} Page
 */
/**
 * @typedef {{start: number, accepted: number, succeeded: number, unsuccessful: number, delays: number[]}} Period
 * @typedef {{messages: number, paced: number, on_their_way: number, running: number, drain_seconds: number}} Backlog
 * @typedef {{now: number, counted_since: number, online: number, offline: number, outbox: Backlog, periods: Period[]}} Overview
 * @typedef {{free_bytes: number, total_bytes: number}} Capacity
 * @typedef {{uptime_seconds: number | null, disk: Capacity | null, memory: Capacity | null, temperature_celsius: number | null,
 *   faults: string[]}} Health
 * @typedef {{version: string, skew_ms: number, content_version: number | null, fault?: string, health?: Health}} Agent
 * @typedef {{host: string, where: string | null, displays: number | null, waiting: number, waiting_since: number | null,
 *   set_aside: number, dropped: number, last_delivered: number | null, error: string | null}} Webhook
 * @typedef {{online: boolean, since: number, last_seen: number, transport: string, address: string,
 *   agent: Agent | null, release?: string, last_end: string | null}} Presence
 * @typedef {{channel: string, name: string | null}} Named
 * @typedef {Named & {groups: string[], presence: Presence | null}} Display
 * @typedef {{since: number, until: number, address: string, reason: string}} Departure
 * @typedef {{name: string, online: number, offline: number, offline_since: number | null}} Group
 * @typedef {Display & {departures: Departure[]}} Timeline
 * @typedef {{label: string, guessed: boolean}} Labelled
 * @typedef {"queued" | "sent" | "received" | "done" | "failed" | "rejected" | "expired" | "cancelled" | "unconfirmed"
 *   | "replaced"} State
 * @typedef {Record<State | "sending", number>} Tally
 * @typedef {Named & Labelled & {id: string, send: string | null, state: State, final: boolean, accepted: number, updated: number,
 *   reason?: string, exit_status?: number, output?: string, dropped_off: number | null, came_back: number | null}} Message
 * @typedef {Labelled & {id: string, started: number, updated: number, states: Tally,
 *   act_at?: number, displays?: number, away?: number, back?: number}} Send
 * @typedef {Record<string, string | number | undefined>} Query
 */

const TOKEN = "beckon-admin-token";
const CLOCK_SLACK_MS = 5000;

let relayAheadMs = 0;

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
  noteClock(response);
  if (response.ok) return response.json();
  // A proxy's answer is not JSON.
  const { error } = await response.json().catch(() => ({}));
  throw new Refused(response.status, error ?? `the answer has the status ${response.status}`);
}

/** @param {Response} response */
function noteClock(response) {
  const ahead = Date.parse(response.headers.get("date") ?? "") - Date.now();
  // The header has whole seconds and takes time to arrive, so a small difference means nothing.
  relayAheadMs = Math.abs(ahead) > CLOCK_SLACK_MS ? ahead : 0;
}

/** By the relay's clock, which every time on the page is from. */
export const now = () => Date.now() + relayAheadMs;

/** Why the relay is not healthy, or nothing. */
export async function illHealth() {
  const response = await fetch("healthz", { signal: AbortSignal.timeout(15_000) });
  if (response.ok) return "";
  // Any other answer is from a proxy that cannot reach the relay.
  if (response.status !== 503 || !response.headers.get("content-type")?.startsWith("text/plain")) throw new Refused(response.status, "");
  return (await response.text()).trim();
}
