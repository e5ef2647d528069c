//! `init`.

use std::path::PathBuf;

use anyhow::Result;
use beckon_sys::address::Addresses;
use serde_json::json;

use super::exit::Exit;
use super::invocation::Invocation;
use super::print;
use crate::fleet::SecretSource;
use crate::fleet::setup::{self, Origin};

pub fn run(cli: &Invocation, display_urls: Option<Addresses>, secret_file: Option<PathBuf>) -> Result<Exit> {
    let secret = SecretSource { file: secret_file, variable: "BECKON_SECRET" };
    let report = setup::init(&cli.config, cli.observer.clone(), display_urls, &secret)?;
    let home = cli.config.folder.display().to_string();
    let relay = report.relays.to_string();
    let display_url = report.display_urls.to_string();
    if cli.json {
        let is_new = report.origin == Origin::New;
        print::json(&json!({"home": home, "new": is_new, "relay": relay, "display_url": display_url}))?;
        return Ok(Exit::AllWell);
    }
    let made = match report.origin {
        Origin::New => "Made a new",
        Origin::Secret => "Set up the secret's",
        Origin::Existing => "Kept the",
    };
    print::line(format_args!(
        "{made} fleet in {home}. Keep a copy from `beckon backup FILE`: it holds the key that displays trust."
    ))?;
    print::line(format_args!("Sends go to {relay}, and invited displays connect to {display_url}."))?;
    Ok(Exit::AllWell)
}
