//! `backup` and `restore`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::exit::Exit;
use super::invocation::Invocation;
use crate::fleet::backup;
use crate::fleet::text::count;

pub fn back_up(cli: &Invocation, file: &Path) -> Result<Exit> {
    backup::back_up(&mut cli.open_home()?, file)?;
    cli.confirm(
        format_args!("Backed up to {}. Whoever holds that file can command the whole fleet.", file.display()),
        &json!({"file": file.to_string_lossy()}),
    )?;
    Ok(Exit::AllWell)
}

pub fn restore(cli: &Invocation, file: &Path, relay_is_intact: bool) -> Result<Exit> {
    let report = backup::restore(&cli.config, cli.observer.clone(), file, relay_is_intact)?;
    let displays = count(report.displays, "display");
    cli.confirm(
        format_args!("Restored the fleet in {}: {displays}.", cli.config.folder.display()),
        &json!({
            "displays": report.displays,
            "replaced": report.replaced.as_deref().map(Path::to_string_lossy),
            "kept_newer_key": report.kept_newer_key,
            "withheld": report.withheld,
        }),
    )?;
    Ok(Exit::AllWell)
}
