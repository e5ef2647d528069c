// Holds the dashboard's figures against what tests/suite/dashboard.rs has really done to a small fleet.
import assert from "node:assert/strict";
import { column, expect, finish, follow, look, page, see, texts, tile, token, url, visit } from "./browser.mjs";

const summary = async () => (await texts("h1 + p"))[0] ?? "";

await page.goto(`${url}/#token=${token}`);
await look("figures", () => expect(async () => [await tile("Online"), await tile("Offline")], ["10", "6"]));

// Xibo rebooted ten players, of which one is on a WebSocket and gives the action's name.
await follow("command reboot");
await look("reboot", async () => {
  await expect(async () => [await tile("came back"), await tile("still away")], ["4", "3"]);
  assert.match(await summary(), /^To 10 displays/);
});
await follow(/^still away$/);
await expect(async () => (await column(1)).toSorted(), ["dead", "died-again", "lost-in-crash"]);

await visit("sends/0000000000000003");
await look("three-messages", () => see("3 messages to 1 display"));

await follow(/^Sends$/);
await follow("revert-to-schedule");
await look("rejected", async () => {
  await expect(async () => [await tile("done"), await tile("rejected")], ["1", "1"]);
  await see("a stock player cannot act at a set time");
});

// The first to be accepted was the last to fail.
await follow(/^Problems$/);
await look("problem-order", () => expect(() => column(1), ["slow", "never-seen", "stock"]));
await follow("never-seen");
await look("never-connected", () => expect(summary, "never connected"));

await visit("displays/lost-in-crash");
await look("crash", () => expect(async () => (await column(2)).toSpliced(1, 1), ["Went offline", "Came online"]));
const [wentOffline, wasSent] = await page.locator("tbody td:first-child time").evaluateAll((all) => all.map((time) => time.dateTime));
assert.ok(wentOffline >= wasSent, "it went offline before it was last known to be online");
assert.equal(await page.locator("h1 + p time").getAttribute("datetime"), wentOffline);

// It got 50 messages, reconnected, got 50 more, and then made a new connection before the old one ended.
await visit("displays/busy");
const fifty = Array(50).fill("note");
await look("timeline", () => expect(() => column(2), ["Came online", "Went offline", ...fifty, "Came online", "Went offline"]));
await follow(/Next page/);
await expect(() => column(2), [...fifty, "Came online"]);

// A steady 10 messages a second, from a relay that started 65 s before the present period, which is 1 s old.
const periodStart = Math.floor(Date.now() / 10_000) * 10_000;
const counts = [50, 100, 100, 100, 100, 100, 100, 10];
const periods = counts.map((accepted, index) => {
  return { start: periodStart - (7 - index) * 10_000, accepted, succeeded: accepted, unsuccessful: 0, delays: [0, 0, accepted] };
});
await page.route("**/overview", async (route) => {
  const real = await (await route.fetch()).json();
  await route.fulfill({ json: { ...real, now: periodStart + 1000, counted_since: periodStart - 65_000, periods } });
});
await visit("");
const legend = async (number) => (await texts(`.plots > :nth-child(${number}) dd`)).slice(1);
await look("plots", async () => {
  await page.mouse.move(0, 0);
  await expect(() => legend(1), ["10", "10", "0"]);
  await expect(() => legend(2), ["25 ms", "25 ms"]);
  const plot = page.locator(".u-over").first();
  const pointAt = async (back) => {
    const { width } = await plot.boundingBox();
    await plot.hover({ position: { x: width * (1 - back / 58), y: 20 } });
    return legend(1);
  };
  await expect(() => pointAt(7), ["no data", "no data", "no data"]);
  await expect(() => pointAt(6), ["10", "10", "0"]);
});
await page.unrouteAll({ behavior: "wait" });

console.log("drain the relay");
await look("draining", () => see("It still accepts messages"));
await finish();
