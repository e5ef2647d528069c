//! Printing a send's outcomes.

use anyhow::Result;
use beckon_proto::State;

use super::exit::Exit;
use super::invocation::Invocation;
use super::print::{self, local_time};
use crate::fleet::sends::{DisplayOutcome, SendReport, Status, Wait};
use crate::fleet::text::count;

/// Which displays get a line. JSON always has them all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shown {
    Every,
    Unsuccessful,
}

impl Shown {
    /// Without a wait, nearly every line would say "queued".
    pub fn after(wait: Wait) -> Self {
        if wait == Wait::No { Self::Unsuccessful } else { Self::Every }
    }
}

pub fn print(cli: &Invocation, report: &SendReport, shown: Shown) -> Result<Exit> {
    if cli.json {
        print::json(report)?;
    } else {
        print_outcomes(report, shown)?;
        print_summary(report)?;
        if shown == Shown::Unsuccessful && report.outcomes.iter().any(|outcome| !outcome.is_final) {
            print::line(format_args!("See the outcome with `beckon status {} --wait`.", report.send.id))?;
        }
    }
    Ok(report.completion.into())
}

fn print_outcomes(report: &SendReport, shown: Shown) -> Result<()> {
    let mut rows = Vec::new();
    for outcome in &report.outcomes {
        if shown == Shown::Unsuccessful && !outcome.status.is_unsuccessful() {
            continue;
        }
        rows.push([outcome.message.name.to_string(), outcome.status.as_str().into(), remark(outcome)]);
        for line in outcome.output.as_deref().unwrap_or_default().lines() {
            rows.push([String::new(), String::new(), format!("| {line}")]);
        }
    }
    print::columns(rows)
}

fn remark(outcome: &DisplayOutcome) -> String {
    if let Some(path) = &outcome.file {
        return format!("saved as {}", path.display());
    }
    let is_unacknowledged = outcome.status == Status::Known(State::Sent) && !outcome.is_final;
    let reason = match &outcome.reason {
        Some(reason) => reason,
        None if is_unacknowledged => "written, and not yet acknowledged",
        None => "",
    };
    match outcome.content_version {
        Some(version) if reason.is_empty() => format!("has version {version}"),
        Some(version) => format!("has version {version}; {reason}"),
        None => reason.into(),
    }
}

fn print_summary(report: &SendReport) -> Result<()> {
    let instruction = &report.send.instruction;
    let action = &instruction.action;
    let displays = count(report.outcomes.len(), "display");
    let at = instruction.act_at.map(|at| format!(", to act at {}", local_time(at))).unwrap_or_default();
    print::line(format_args!("Send {}: {action} to {displays}{at}: {}.", report.send.id, report.tally()))
}
