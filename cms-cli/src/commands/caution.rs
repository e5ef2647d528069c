//! Showing whom an instruction would reach, and asking before it goes to many.

use std::io::{IsTerminal, stderr, stdin};

use anyhow::{Result, ensure};
use beckon_proto::Action;
use beckon_proto::text::printable;
use serde_json::json;

use super::arguments::Caution;
use super::invocation::Invocation;
use super::print;
use crate::fleet::rollouts::Staging;
use crate::fleet::text::count;

const MOST_UNASKED: usize = 10;
const NAMES_IN_QUESTION: usize = 5;

pub fn print_dry_run(
    cli: &Invocation,
    what: &str,
    names: &[String],
    staging: Option<&Staging>,
) -> Result<()> {
    let sizes = staging.map(|staging| staging.stages.sizes(names.len()));
    if cli.json {
        let displays: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
        let mut report = json!({"dry_run": true, "displays": displays});
        if let Some(sizes) = sizes {
            report["stages"] = json!(sizes);
        }
        return print::json(&report);
    }
    print::lines(names)?;
    let sizes: Vec<_> = sizes.iter().flatten().map(ToString::to_string).collect();
    let stages =
        if sizes.is_empty() { String::new() } else { format!(", in stages of {}", sizes.join(", ")) };
    print::note(format_args!(
        "nothing was done; {what} would go to {}{stages}",
        count(names.len(), "display")
    ));
    Ok(())
}

/// A script is never asked. No `actions` stands for a change that is no action, such as a release.
pub fn may_need_asking(caution: Caution, actions: &[&Action]) -> bool {
    let is_attended = stdin().is_terminal() && stderr().is_terminal();
    let is_harmless = !actions.is_empty() && actions.iter().all(|action| action.is_harmless());
    is_attended && !caution.yes && !is_harmless
}

/// Fails unless there are few displays, or the answer is yes.
pub fn ask(what: &str, names: &[String]) -> Result<()> {
    if names.len() <= MOST_UNASKED {
        return Ok(());
    }
    let first = names[..NAMES_IN_QUESTION].join(", ");
    let question = format!(
        "{what} will go to {} displays: {first} and {} more.",
        names.len(),
        names.len() - NAMES_IN_QUESTION
    );
    eprint!("{} Go on? [y/N] ", printable(&question));
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was done");
    Ok(())
}
