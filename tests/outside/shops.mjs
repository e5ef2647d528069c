// Finds things in a fleet of 10,000 in 1,000 shops, and checks that the page stays steady meanwhile.
// `shop-N-1` to `shop-N-10` are in the group `Shop N`. Only shop 12 has ever connected, and three there have left.
import assert from "node:assert/strict";
import { totalmem } from "node:os";
import { column, expect, finish, follow, look, page, see, texts, token, url, visit } from "./browser.mjs";

const cells = () => texts("tbody tr:first-child td");
const firstOf = async (number, length) => (await column(number)).slice(0, length);
const sortBy = (title) => page.locator("th").getByRole("link", { name: title }).click();
const search = (text) => page.getByRole("searchbox").fill(text);

/** Has tests/suite/dashboard.rs do something, and waits until it is done. */
async function ask(request) {
  console.log(request);
  await new Promise((resolve) => process.stdin.resume().once("data", resolve));
  process.stdin.pause();
}

async function fill(label, text) {
  await page.getByLabel(label, { exact: true }).fill(text);
  await page.keyboard.press("Enter");
}

// The browser's clock is three days slow, which must not change a duration.
await page.addInitScript(() => {
  const realNow = Date.now;
  Date.now = () => realNow() - 3 * 86_400_000;
});
await page.goto(`${url}/#token=${token}`);

// What is offline in shop 12, and for how long?
await follow(/^Groups$/);
await look("groups", async () => {
  await expect(() => firstOf(1, 3), ["Shop 1", "Shop 2", "Shop 3"]);
  await see("1–100 of 1,000");
});
await sortBy("Online");
await expect(async () => (await cells()).slice(0, 4), ["Shop 12", "10 displays", "7 online", "3 offline"]);
await follow(/^3 offline$/);
await look("shop", () => expect(() => column(1), ["shop-12-9", "shop-12-2", "shop-12-10"]));
const { items } = await (await fetch(`${url}/api/v1/displays?search=shop-12-9`, { headers: { authorization: `Bearer ${token}` } })).json();
await expect(async () => {
  const [amount, unit] = (await cells())[3].split(" ");
  const shownMs = Number(amount) * { s: 1000, min: 60_000 }[unit];
  return Math.abs(shownMs - (Date.now() - items[0].presence.since)) < 8000 && shownMs > 1000;
}, true);
await page.setViewportSize({ width: 360, height: 800 });
await sortBy("Display");
await look("shop-by-name", () => expect(() => column(1), ["shop-12-2", "shop-12-9", "shop-12-10"]));

await follow(/^Displays$/);
for (const [turn, range, first] of [["Next", "101–200", 11], ["Next", "201–300", 21], ["Previous", "101–200", 11], ["Previous", "1–100", 1]]) {
  await see("of 10,001");
  await follow(new RegExp(`${turn} page`));
  await see(`${range} of 10,001`);
  assert.deepEqual(await firstOf(1, 2), [`shop-${first}-1`, `shop-${first}-2`]);
}

await search("ZURICH cafe");
await look("search", () => expect(() => column(1), ["Zürich Café"]));
await follow("Zürich Café");
const memory = (totalmem() / 1e9).toLocaleString("en", { maximumFractionDigits: 1 });
await look("device", () => expect(async () => (await texts('dt:text-is("Memory") + dd'))[0]?.split(" of ")[1], `${memory} GB`));
await search("0000000000000007");
await look("search-send", () => expect(() => column(1), ["note 7"]));

await follow(/^Sends$/);
await follow(/Next page/);
await see("Page 2");
await follow(/Next page/);
await see("Page 3");
await expect(() => firstOf(1, 1), ["note 20"]);
await follow(/Previous page/);
await look("sends", () => expect(() => firstOf(1, 1), ["note 70"]));

await follow(/^Problems$/);
await see("121 instructions did not succeed");
await fill("Display or group", "shop-77-");
await look("problems-of-a-shop", () => expect(() => column(1), ["shop-77-1"]));
await fill("To", "2001-01-01T00:00");
await see("0 instructions did not succeed");
await visit("problems?hours=1&state=failed");
await see("1 instruction did not succeed");

// The program printed 2,000 coloured lines and a long word with a direction override.
assert.equal(await page.locator("pre").isVisible(), false);
await page.getByText("The start was cut off").click();
await page.waitForResponse(/messages/);
await page.waitForResponse(/messages/);
await look("output", () => page.locator("pre").waitFor());
assert.match((await texts("pre"))[0], /\nline 1999\nline 2000\nevil0{600}$/);
assert.doesNotMatch((await texts("pre"))[0], /m/);

// Each of these would be moved by a new send at the top of the list.
await follow(/^Sends$/);
await expect(() => firstOf(1, 1), ["note 120"]);
const target = page.getByRole("link", { name: "note 118" });
const uses = {
  pointer: [() => target.hover(), () => texts("main a:hover"), () => page.mouse.move(0, 0)],
  focus: [() => target.focus(), () => texts("main a:focus"), () => target.blur()],
  selection: [() => target.selectText(), () => page.evaluate(() => [getSelection().toString()]), () => follow(/^Sends$/).then(deselect)],
};
const deselect = () => page.evaluate(() => getSelection().removeAllRanges());
let newest = 120;
for (const [name, [begin, read, end]] of Object.entries(uses)) {
  await look(`steady-${name}`, async () => {
    await begin();
    const box = await target.boundingBox();
    await ask(`send note ${(newest += 1)}`);
    await page.locator("#held").waitFor();
    assert.deepEqual([await read(), await target.boundingBox()], [["note 118"], box]);
    await end();
    await expect(() => firstOf(1, 1), [`note ${newest}`]);
    await page.evaluate(() => scrollTo(0, 0));
  });
}
await look("steady-scroll", async () => {
  const row = page.getByRole("link", { name: "note 100" });
  await row.evaluate((node) => node.scrollIntoView({ block: "center" }));
  const before = await row.boundingBox();
  await ask(`send note ${(newest += 1)}`);
  await expect(() => firstOf(1, 1), [`note ${newest}`]);
  assert.ok(Math.abs((await row.boundingBox()).y - before.y) <= 1, "the page has scrolled");
});

for (const [address, title] of [
  ["nowhere", "Bad address"],
  ["displays/%E0%A4%A", "Not found"],
  ["sends/xyz", "Bad address"],
  ["displays/..", "Not found"],
  ["problems?from=soon", "Bad address"],
  ["sends/ffffffffffffffff", "Not found"],
  ["displays?sort=colour", "Bad address"],
]) {
  await visit(address);
  await expect(() => texts("h1:visible"), [title]);
}
await look("bad-address", () => see("Part of it is mistyped or missing."));
assert.match(await (await fetch(`${url}/displays`)).text(), /^There is no such page/);

// The page's timers are stopped and then run for 5 s, so that a busy machine makes no difference.
await page.clock.install();
await visit("displays");
await page.reload();
await see("of 10,001");
await page.evaluate(() => scrollTo(0, 2000));
await page.clock.pauseAt(await page.evaluate(() => new Date().getTime() + 60_000));
await ask("hang the relay");
await page.clock.runFor(5000);
await look("hung", async () => {
  assert.match((await texts("#trouble"))[0], /^The relay does not answer/);
  const { y, height } = await page.locator("#trouble").boundingBox();
  assert.ok(y >= 0 && y + height <= page.viewportSize().height + 1, "the warning is out of sight");
});

// The relay still hangs, so signing out cannot wait for it.
await page.getByRole("button", { name: "Sign out" }).click();
assert.deepEqual([await texts("main"), await page.title(), page.url()], [[""], "Beckon", `${url}/`]);
assert.equal(await page.evaluate(() => sessionStorage.length), 0);
await finish();
