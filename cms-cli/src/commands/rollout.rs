//! `rollout`, and printing how a roll-out stands.

use anyhow::Result;

use super::arguments::RolloutCommand;
use super::exit::Exit;
use super::invocation::Invocation;
use super::print::{self, local_time};
use crate::fleet::rollouts::{self, MemberState, RolloutReport, RolloutState};
use crate::fleet::sends::Wait;

pub fn run(cli: &Invocation, command: RolloutCommand) -> Result<Exit> {
    let home = &mut cli.open_home_caught_up()?;
    match command {
        RolloutCommand::List => {
            list(cli, &rollouts::list(home)?)?;
            Ok(Exit::AllWell)
        }
        RolloutCommand::Resume { id, max_failures, pause, wait } => {
            let wait = wait.wait_for.map_or(Wait::UntilFinal, Wait::AtMost);
            print(cli, &rollouts::resume(home, id.as_deref(), max_failures, pause, wait)?, wait)
        }
        RolloutCommand::Abort { id } => {
            let report = rollouts::abort(home, id.as_deref())?;
            cli.confirm(summary(&report), &serde_json::json!(report))?;
            Ok(Exit::AllWell)
        }
    }
}

pub fn summary(report: &RolloutReport) -> String {
    let RolloutReport { id, change, state, stage, stages, .. } = report;
    let place =
        if *state == RolloutState::Done { String::new() } else { format!(" at stage {stage} of {stages}") };
    format!("Roll-out {id} of {change} is {}{place}: {}.", state_of(report), tally(report))
}

fn state_of(report: &RolloutReport) -> String {
    match report.paused_until {
        Some(until) => format!("paused until {}", local_time(until)),
        None => report.state.as_str().into(),
    }
}

/// Nobody follows the displays of one that was cut off.
fn tally(report: &RolloutReport) -> String {
    match report.state {
        RolloutState::Aborted | RolloutState::Replaced => format!("{} at that time", report.tally()),
        _ => report.tally(),
    }
}

pub fn print(cli: &Invocation, report: &RolloutReport, wait: Wait) -> Result<Exit> {
    if cli.json {
        print::json(report)?;
    } else {
        print_text(report, wait)?;
    }
    Ok(match report.state {
        RolloutState::Done => Exit::AllWell,
        RolloutState::Running if wait == Wait::No => Exit::AllWell,
        _ => Exit::NotAllSucceeded,
    })
}

fn print_text(report: &RolloutReport, wait: Wait) -> Result<()> {
    let mut rows = Vec::new();
    for display in &report.displays {
        let is_shown = wait != Wait::No || display.state == MemberState::Failed;
        if let Some(stage) = display.stage.filter(|_| is_shown) {
            let reason = display.reason.clone().unwrap_or_default();
            rows.push([
                display.name.to_string(),
                format!("stage {stage}"),
                display.state.as_str().into(),
                reason,
            ]);
        }
    }
    print::columns(rows)?;
    print::line(summary(report))?;
    if let Some(reason) = &report.reason {
        print::line(format_args!("It stopped because {reason}."))?;
    }
    let id = report.id;
    match report.state {
        RolloutState::Running => print::line(format_args!(
            "Later stages wait for `beckon rollout resume {id}`, or for `beckon flush`."
        )),
        RolloutState::Halted => print::line(format_args!(
            "End it with `beckon rollout abort {id}`, or go on with `beckon rollout resume {id}`."
        )),
        _ => Ok(()),
    }
}

fn list(cli: &Invocation, reports: &[RolloutReport]) -> Result<()> {
    if cli.json {
        return print::json(&reports);
    }
    if reports.is_empty() {
        return print::line(
            "No roll-outs. Give --stages to `send`, `set`, `release assign` or `config push`.",
        );
    }
    let row = |report: &RolloutReport| {
        [
            report.id.to_string(),
            local_time(report.began),
            report.change.clone(),
            state_of(report),
            format!("{} of {}", report.stage, report.stages),
            tally(report),
        ]
    };
    print::table(["ID", "BEGAN", "CHANGE", "STATE", "STAGE", "DISPLAYS"], reports.iter().map(row))?;
    for report in reports.iter().filter(|report| report.state == RolloutState::Halted) {
        print::line("")?;
        print::line(format_args!(
            "{} halted because {}:",
            report.id,
            report.reason.as_deref().unwrap_or_default()
        ))?;
        let failures = report.displays.iter();
        print::columns(
            failures.map(|display| [display.name.to_string(), display.reason.clone().unwrap_or_default()]),
        )?;
    }
    Ok(())
}
