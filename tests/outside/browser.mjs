// Chromium on the dashboard, for a script whose arguments are its URL, the token, and a folder for screenshots.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { isDeepStrictEqual } from "node:util";
import { chromium } from "playwright-core";

const PATIENCE_MS = 60_000;
const DESKTOP = { width: 1180, height: 900 };
const PHONE = { width: 360, height: 800 };

export const [url, token, folder] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() });
export const page = await browser.newPage({ viewport: DESKTOP, locale: "en-GB" });
page.setDefaultTimeout(PATIENCE_MS);
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (line) => /Content.Security|Trusted/i.test(line.text()) && faults.push(line.text()));
page.on("request", (request) => request.url().startsWith(url) || faults.push(`it asked for ${request.url()}`));

export const see = (text) => page.getByText(text).first().waitFor();
export const follow = (name) => page.getByRole("link", { name }).first().click();
export const visit = (path) => page.goto(`${url}/#/${path}`);
export const texts = (selector) => page.locator(selector).allTextContents();
export const column = (number) => texts(`tbody td:nth-child(${number})`);
export const tile = async (title) => (await texts(`.tile:has(> span:text-is("${title}")) strong`))[0];

/** Waits until `read` gives what is expected. */
export async function expect(read, expected) {
  const deadline = Date.now() + PATIENCE_MS;
  let found = await read();
  while (!isDeepStrictEqual(found, expected) && Date.now() < deadline) {
    await page.evaluate(() => new Promise(requestAnimationFrame));
    found = await read();
  }
  assert.deepEqual(found, expected);
}

/** Runs `check` and takes a screenshot, on a phone and on a desk. Nothing may stick out sideways. */
export async function look(name, check = () => {}) {
  for (const [size, suffix] of [[PHONE, "-phone"], [DESKTOP, ""]]) {
    await page.setViewportSize(size);
    await check();
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), size.width, `${name}${suffix} is too wide`);
    await page.screenshot({ path: `${folder}/${name}${suffix}.png` });
  }
}

export async function finish() {
  assert.deepEqual(faults, []);
  await browser.close();
}
