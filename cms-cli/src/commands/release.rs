//! `release`.

use std::path::Path;

use anyhow::Result;
use beckon_proto::Name;
use beckon_proto::standing::Slot;
use indicatif::DecimalBytes;
use serde_json::json;

use super::arguments::{Caution, ReleaseCommand};
use super::exit::Exit;
use super::invocation::Invocation;
use super::print::{self, local_time, or_dash};
use super::{caution, standing};
use crate::fleet::sends::Wait;
use crate::fleet::text::count;
use crate::fleet::{self, Selection, releases, sync};

pub fn run(cli: &Invocation, command: ReleaseCommand) -> Result<Exit> {
    match command {
        ReleaseCommand::Add { name, folder, store } => add(cli, &name, &folder, store.store.as_deref())?,
        ReleaseCommand::Assign { name, choice } => {
            return standing::make_rule(cli, Slot::content(), choice, None, |home| {
                releases::assignment(home, &name)
            });
        }
        ReleaseCommand::Rollback { targets, caution, wait } => {
            return roll_back(cli, &targets.into(), caution, wait.into());
        }
        ReleaseCommand::List => list(cli)?,
        ReleaseCommand::Prune { store, dry_run, force } => {
            prune(cli, store.store.as_deref(), dry_run, force)?
        }
    }
    Ok(Exit::AllWell)
}

fn add(cli: &Invocation, name: &Name, folder: &Path, store: Option<&Path>) -> Result<()> {
    let added = fleet::change(&mut cli.open_home()?, |home| releases::add(home, name, folder, store))?;
    let sentence = format!(
        "Added the release {}: {}, {}. The store lacked {}, {}.",
        added.name,
        count(added.files, "file"),
        DecimalBytes(added.bytes),
        count(added.copied_files, "file"),
        DecimalBytes(added.copied_bytes)
    );
    cli.confirm(sentence, &json!(added))
}

fn roll_back(cli: &Invocation, selection: &Selection, caution: Caution, wait: Wait) -> Result<Exit> {
    let home = &mut cli.open_home()?;
    sync::catch_up(home)?;
    let rollback = releases::plan_rollback(home, selection)?;
    if caution.dry_run {
        if cli.json {
            let moves: Vec<_> = rollback
                .moves
                .iter()
                .map(|(name, release)| json!({"name": name, "release": release}))
                .collect();
            print::json(&json!({"dry_run": true, "displays": moves}))?;
        } else {
            print::columns(
                rollback.moves.iter().map(|(name, release)| [name.to_string(), release.to_string()]),
            )?;
            print::note(format_args!(
                "nothing was done; {} would go back",
                count(rollback.moves.len(), "display")
            ));
        }
        return Ok(Exit::AllWell);
    }
    if caution::may_need_asking(caution, &[]) {
        let names: Vec<_> = rollback.moves.iter().map(|(name, _)| name.to_string()).collect();
        caution::ask("the rollback", &names)?;
    }
    standing::print_set(cli, &releases::roll_back(home, rollback, wait)?, wait)
}

fn list(cli: &Invocation) -> Result<()> {
    let releases = releases::list(&mut cli.open_home_caught_up()?)?;
    if cli.json {
        return print::json(&releases);
    }
    if releases.is_empty() {
        return print::line("No releases. See `beckon release add --help`.");
    }
    let rows = releases.into_iter().map(|release| {
        [
            release.name.to_string(),
            local_time(release.added),
            release.files.to_string(),
            DecimalBytes(release.bytes).to_string(),
            release.assigned.to_string(),
            or_dash(release.current),
            or_dash(release.previous),
        ]
    });
    print::table(["RELEASE", "ADDED", "FILES", "SIZE", "ASSIGNED", "CURRENT", "PREVIOUS"], rows)
}

fn prune(cli: &Invocation, store: Option<&Path>, is_dry_run: bool, force: bool) -> Result<()> {
    let pruned = releases::prune(&mut cli.open_home()?, store, is_dry_run, force)?;
    let names: Vec<_> = pruned.releases.iter().map(Name::as_str).collect();
    let names = if names.is_empty() { "no release".into() } else { names.join(", ") };
    let verb = if is_dry_run { "Would prune" } else { "Pruned" };
    let files = count(pruned.files, "file");
    cli.confirm(format_args!("{verb} {names}: {files}, {}.", DecimalBytes(pruned.bytes)), &json!(pruned))
}
