// Holds the figures for what has yet to happen against what tests/suite/dashboard.rs has set up.
import { column, expect, finish, follow, look, page, tile, token, url } from "./browser.mjs";

await page.goto(`${url}/#token=${token}`);
// One send is hurried into three quarters of its 4,000 s. The other's 90 messages then go 100 s apart.
await look("drain", () => expect(() => tile("Time to drain"), "3.3 h"));

// Before the set time of a reboot, one agent has blinked, and the other has died.
await follow("command reboot");
await look("set-time", () => expect(async () => [await tile("came back"), await tile("still away")], ["0", "1"]));
await follow(/^still away$/);
await expect(() => column(1), ["dies"]);
await finish();
