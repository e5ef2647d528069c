// Uses the dashboard of a fleet of 10,000, as an operator would.
import assert from "node:assert/strict";
import { column, finish, follow, look, page, see, token, url } from "./browser.mjs";

const MARKUP_NAME = "<img src=x onerror=alert(1)>";

/** Types a selector, and waits for the line under the heading. */
async function select(selector, summary) {
  await page.getByLabel("Where").fill(selector);
  await page.keyboard.press("Enter");
  await page.locator("h1 + p").getByText(summary, { exact: true }).waitFor();
}

await page.goto(url);
await see("prints it");
await page.keyboard.type("wrong\n");
await see("not this relay's admin token");
await page.keyboard.type(`${token}\n`);
await see("of 10,002 displays");
await look("overview");

await follow("probably a command");
await see("To 800 displays");
await see("Dropped off afterwards, and is online now");
await look("send");
await follow("still away");
await page.locator("tbody tr:nth-child(3):last-child").waitFor();
await see(", and is offline now");

await follow("Problems");
await see("The display did not connect before the timeout. It did not run.");
await see("<script>alert(1)</script>");
await look("problems");

await follow("Sends");
await page.locator("tr", { hasText: "evacuate" }).getByText("1 done, 1 replaced").waitFor();
await follow("evacuate");
await see("To 2 displays");
assert.equal(await page.locator(".tile", { hasText: "replaced" }).locator("strong").textContent(), "1");
await follow("replaced");
await page.locator("tbody tr:only-child").waitFor();
assert.deepEqual([await column(1), await column(2)], [["window"], ["replaced"]]);
assert.match((await column(4))[0], /before it was delivered\. A newer standing instruction took its place\./);
await look("replaced");

await follow("Displays");
await see("10,002 displays");
await look("displays");
await follow("Next page");
await see("101–200 of 10,002");

// A new selector starts from the first page.
await select("north", "2 displays");
assert.deepEqual(await column(1), [MARKUP_NAME, "window"]);
assert.deepEqual(await column(3), ["<b>menu</b>, north", "north"]);
assert.equal(await page.locator("main b, main img").count(), 0);
await look("selector");
await follow("offline");
await page.locator("tbody tr:only-child").waitFor();
assert.deepEqual(await column(1), ["window"]);
await follow(/^all$/);
await see("2 displays");
await select("is:offline and not north", "3 displays");
await select("north and not '<b>menu</b>'", "1 display");
assert.deepEqual(await column(1), ["window"]);

// A bad selector lists nothing, and can be corrected where it was typed.
await select("north and", "The relay refused this selector.");
await see("at column 10: expected a group's name");
await select("not <i>nroth</i>", "The relay refused this selector.");
await see(/the relay knows no group.*<i>nroth<\/i>/);
assert.equal(await page.locator("main i, main table").count(), 0);
await look("bad-selector");
await page.goBack();
await see("at column 10");
assert.equal(await page.getByLabel("Where").inputValue(), "north and");
await select("", "10,002 displays");
await page.getByLabel("Where").blur();

// By keyboard alone, to a display whose name is markup.
await page.keyboard.type("/IMG SRC\n");
await page.locator("td a:focus", { hasText: MARKUP_NAME }).waitFor();
await page.keyboard.press("Enter");
await see("Timeline");
await see("Came online");
await see("<b>menu</b>, north");
assert.equal(await page.locator("main b, main img, main script").count(), 0);
await look("display");

console.log("stop the agent");
await page.locator("h1 + p").getByText("offline").waitFor();
console.log("stop the relay");
await see("The relay does not answer");

await finish();
