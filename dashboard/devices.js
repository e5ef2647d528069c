// What agents say of their devices.

import { get } from "./api.js";
import { card, displayLink, quiet } from "./parts.js";
import { table } from "./table.js";
import { count, duration, number, sentence } from "./words.js";

/** @import {Agent, Capacity, Named} from "./api.js" */
/** @import {Child} from "./dom.js" */

/** @param {number} bytes */
const size = (bytes) => (bytes < 1e9 ? `${number(bytes / 1e6)} MB` : `${number(bytes / 1e9)} GB`);

/** @param {Capacity} capacity */
const free = ({ free_bytes, total_bytes }) => `${size(free_bytes)} free of ${size(total_bytes)}`;

/** @param {Agent | null | undefined} agent @returns {[string, Child][]} */
export function deviceFacts(agent) {
  const { uptime_seconds, disk, memory, temperature_celsius, faults = [] } = agent?.health ?? {};
  return [
    ["Uptime", typeof uptime_seconds === "number" && duration(uptime_seconds * 1000)],
    ["Disk", disk && free(disk)],
    ["Memory", memory && free(memory)],
    ["Temperature", typeof temperature_celsius === "number" && `${temperature_celsius} °C`],
    ["Faults", [...(agent?.fault ? [agent.fault] : []), ...faults].map(sentence).join(" ")],
  ];
}

/** Nothing, if every device is well. */
export async function faultyDevices() {
  /** @type {{items: (Named & {problems: string[]})[], total: number}} */
  const { items, total } = await get("faults");
  const rows = items.map((item) => ({ key: item.channel, cells: [displayLink(item), item.problems.map(sentence).join(" ")] }));
  const rest = total > items.length && quiet(`${number(total - items.length)} more are not listed.`);
  return total > 0 && card(`${count(total, "device")} with a problem now`, table([{ title: "Display" }, { title: "Problem" }], rows, ""), rest);
}
