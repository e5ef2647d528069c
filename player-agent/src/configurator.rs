//! Fetching a pushed configuration, and checking it against this device.

use anyhow::{Context, Result, bail};
use beckon_agent_config::Config;
use beckon_proto::store::PushedConfig;
use beckon_proto::text::printable;

use crate::content::StoreClient;
use crate::program;
use crate::setup::parse_overlay;

/// Returns its text. `last_good` is the text that is in use, and saves fetching the same again. It blocks.
pub fn fetch(pushed: &PushedConfig, last_good: String, own: &Config, in_use: &Config) -> Result<String> {
    let fetch_with = |config: &Config| {
        let url = config.store().context("the display's configuration does not set collect.store")?;
        StoreClient::new(url)?.config(pushed).context("cannot fetch it")
    };
    let text = if pushed.is_of(&last_good) { last_good } else { fetch_with(in_use)? };
    let overlay = parse_overlay(&text)?;
    for line in overlay.programs() {
        if let Some(flaw) = program::flaw(&line) {
            bail!("it names {}, which cannot run: {flaw}", printable(&line.path));
        }
    }
    let config = overlay.over(own);
    // The next configuration must be able to come from there.
    if config.store() != in_use.store() {
        fetch_with(&config).context("its collect.store does not work")?;
    }
    Ok(text)
}
