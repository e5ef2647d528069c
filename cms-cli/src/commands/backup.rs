//! `backup` and `restore`.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::json;

use crate::arguments::Global;
use crate::home::Home;
use crate::print::{count, note};
use crate::registry::{Registry, Restored};

pub fn back_up(global: &Global, file: &Path) -> Result<()> {
    let mut home = Home::open(global)?;
    // So that it has the agents that have just joined. No trouble with that may cost the backup.
    home.catch_up().unwrap_or_else(|error| note(format_args!("{error:#}")));
    Registry::back_up(&global.home, &home.cms, file)?;
    home.confirm(
        format_args!("Backed up to {}. Whoever holds that file can command the whole fleet.", file.display()),
        &json!({"file": file.to_string_lossy()}),
    )
}

pub fn restore(global: &Global, file: &Path, relay_is_intact: bool) -> Result<()> {
    let Restored { replaced, kept_newer_key, withheld } =
        Registry::restore(&global.home, file, relay_is_intact)
            // As text, or damage in the backup would be taken for damage in the home.
            .map_err(|error| anyhow!("cannot restore {}: {error:#}", file.display()))?;
    if let Some(replaced) = &replaced {
        note(format_args!("what was here before is kept as {}", replaced.display()));
    }
    if kept_newer_key {
        note("the CMS's key was replaced after this backup, so the newer key stays; take a new backup");
    }
    for send in &withheld {
        note(format_args!(
            "send {0} ({1}) was waiting here and may have gone since, so it is not submitted; see `beckon status {0}`",
            send.id, send.instruction.action
        ));
    }
    let mut home = Home::open(global)?;
    home.catch_up().context("the backup is restored, but cannot be used as it is")?;
    let displays = home.registry.select(&[], &[])?.len();
    home.confirm(
        format_args!("Restored the fleet in {}: {}.", global.home.display(), count(displays, "display")),
        &json!({
            "displays": displays,
            "replaced": replaced.as_deref().map(Path::to_string_lossy),
            "kept_newer_key": kept_newer_key,
            "withheld": withheld.iter().map(|send| send.id).collect::<Vec<_>>(),
        }),
    )
}
