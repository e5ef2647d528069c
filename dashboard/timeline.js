// A display's instructions and connections, in one list.

import { get } from "./api.js";
import { badge, card, details, sendLink, time } from "./parts.js";
import { pager, table } from "./table.js";
import { host, sentence, stateOf } from "./words.js";

/** @import {Departure, Message, Page, Presence, Timeline} from "./api.js" */
/** @import {Place} from "./address.js" */
/** @typedef {{since: number, until: number, address: string, reason?: string}} Connection */

const PAGE_SIZE = 50;
const COLUMNS = [{ title: "When" }, { title: "What" }, { title: "Outcome" }, { title: "Details" }];

/** @param {Place} place @param {Timeline} display */
export async function timeline(place, { channel, presence, departures }) {
  const query = { channel, sort: "-accepted" };
  /** @type {Page<Message>} */
  const page = await get("messages", { ...query, after: place.query.after, limit: PAGE_SIZE });
  /** @type {Page<Message> | null} */
  const older = page.next ? await get("messages", { ...query, after: page.next, limit: 1 }) : null;
  // A page has the connections from its own first message down to the next page's, so none falls between.
  const newest = page.offset ? (page.items[0]?.accepted ?? 0) : Infinity;
  const oldest = older?.items[0]?.accepted ?? 0;
  const entries = [
    ...page.items.map((message) => ({
      key: message.id,
      at: message.accepted,
      cells: [sendLink(message, message.send), badge(stateOf(message)), details(message)],
    })),
    ...connectionEvents(presence, departures).filter(({ at }) => oldest < at && at <= newest),
  ];
  const rows = entries.toSorted((one, other) => other.at - one.at).map(({ key, at, cells }) => ({ key, cells: [time(at), ...cells] }));
  return card("Timeline", table(COLUMNS, rows, "Nothing has happened yet."), page.next || page.offset ? pager(place, page) : null);
}

/** Newest first, also among those of one millisecond. @param {Presence | null} presence @param {Departure[]} departures */
function connectionEvents(presence, departures) {
  /** @type {Connection[]} */
  const all = [...(presence?.online ? [{ ...presence, until: Infinity }] : []), ...departures];
  all.sort((one, other) => other.since - one.since);
  return all.flatMap((connection, index) => {
    const arrival = { key: `start ${connection.since} ${connection.address}`, at: connection.since, cells: ["Came online", "", `From ${host(connection.address)}.`] };
    return connection.reason === undefined ? [arrival] : [end(connection, all.slice(0, index), all.slice(index + 1)), arrival];
  });
}

/** @param {Connection} connection @param {Connection[]} later @param {Connection[]} earlier */
function end({ since, address, until, reason = "" }, later, earlier) {
  const isSecond = earlier.some((other) => other.until === Infinity);
  // The relay may see a display's new connection before it sees that the old one is dead.
  const at = Math.min(until, later.at(-1)?.since ?? Infinity);
  return { key: `end ${since} ${address}`, at, cells: [isSecond ? "A second connection ended" : "Went offline", "", sentence(reason)] };
}
