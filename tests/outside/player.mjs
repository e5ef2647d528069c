// Runs Xibo's own WebSocket client, and prints its events. Usage: player.mjs URL CMS_KEY CHANNEL
import { Xmr } from "@xibosignage/xibo-communication-framework";

const [url, key, channel] = process.argv.slice(2);
const client = new Xmr(channel);
for (const event of ["connected", "disconnected", "collectNow", "screenShot"]) {
  client.on(event, () => console.log(`event ${event}`));
}
await client.init();
await client.start(url, key);
setInterval(() => client.isActive() && console.log("active"), 100);
