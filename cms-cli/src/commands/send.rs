//! `send`, and the commands that act on a send afterwards.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use beckon_proto::Ttl;
use serde_json::json;

use super::arguments::SendArguments;
use super::exit::Exit;
use super::invocation::Invocation;
use super::send_report::{self, Shown};
use super::{caution, print, rollout};
use crate::fleet::sends::{self, CancelReport, RetryReport, RetryRequest, SendOptions, SendRequest, Wait};
use crate::fleet::text::count;
use crate::fleet::{self, Selection, agents, rollouts};

/// A dry run looks among this many of its displays for agents to ask about a command.
const DRY_RUN_SAMPLE: usize = 200;

pub fn send(cli: &Invocation, arguments: SendArguments) -> Result<Exit> {
    let SendArguments { action, targets, caution, ttl, qos, at, key, flags, save, stages } = arguments;
    let staging = stages.into_staging();
    let mut selection = Selection::from(targets);
    let home = &mut cli.open_home_caught_up()?;
    let action = action.into_action(home)?;
    if save.is_some() {
        ensure!(action.may_return_file(), "--save is for a screenshot or a command");
        ensure!(
            staging.is_none(),
            "after a roll-out, use `beckon status ID --save DIR` for each stage's send"
        );
    }
    if caution.dry_run {
        let names = selection.names(home)?;
        let sample = Selection::of_names(&names[..names.len().min(DRY_RUN_SAMPLE)])?;
        agents::check_commands(home, &[&action], &sample)?;
        caution::print_dry_run(cli, &action.to_string(), &names, staging.as_ref())?;
        return Ok(Exit::AllWell);
    }
    agents::check_commands(home, &[&action], &selection)?;
    if caution::may_need_asking(caution, &[&action]) {
        let names = selection.names(home)?;
        caution::ask(&action.to_string(), &names)?;
        // The answer was for these, whoever comes or goes meanwhile.
        selection = Selection::of_names(&names)?;
    }
    let request = SendRequest { action, selection, ttl, qos, act_at: at, key };
    let mut options = SendOptions::from(flags);
    if save.is_some() && options.wait == Wait::No {
        options.wait = Wait::UntilFinal;
    }
    if let Some(staging) = staging {
        return rollout::print(
            cli,
            &rollouts::start_send(home, request, &staging, options.wait)?,
            options.wait,
        );
    }
    let mut report = sends::send(home, request, options)?;
    save_files(home, &mut report, save.as_deref())?;
    send_report::print(cli, &report, Shown::after(options.wait))
}

pub fn status(cli: &Invocation, id: Option<&str>, wait: Wait, save: Option<&Path>) -> Result<Exit> {
    let home = &mut cli.open_home()?;
    let mut report = sends::status(home, id, wait)?;
    save_files(home, &mut report, save)?;
    fleet::keep_rules(home)?;
    send_report::print(cli, &report, Shown::Every)
}

fn save_files(home: &mut fleet::Home, report: &mut sends::SendReport, folder: Option<&Path>) -> Result<()> {
    let Some(folder) = folder else { return Ok(()) };
    let id = report.send.id;
    sends::save_files(home, report, folder)
        .with_context(|| format!("not every file is saved; try again with `beckon status {id} --save DIR`"))
}

pub fn cancel(cli: &Invocation, id: &str, wait: Wait) -> Result<Exit> {
    let home = &mut cli.open_home()?;
    let CancelReport { report, too_late, undecided } = sends::cancel(home, id, wait)?;
    fleet::keep_rules(home)?;
    let exit = send_report::print(cli, &report, Shown::Every)?;
    if too_late > 0 {
        print::note(format_args!("it may have been too late to cancel for {}", count(too_late, "display")));
    }
    if undecided > 0 {
        print::note(format_args!(
            "{} may have it, or have begun it. The relay will not send it again, and an agent that has not begun it is told \
             to drop it; see `beckon status {}`",
            count(undecided, "display"),
            report.send.id
        ));
    }
    Ok(exit)
}

pub fn retry(
    cli: &Invocation,
    id: String,
    force: bool,
    ttl: Option<Ttl>,
    options: SendOptions,
) -> Result<Exit> {
    let request = RetryRequest { id, force, ttl };
    match sends::retry(&mut cli.open_home_caught_up()?, &request, options)? {
        RetryReport::Sent(report) => send_report::print(cli, &report, Shown::after(options.wait)),
        RetryReport::NothingToRetry(completion) => {
            cli.confirm("Nothing to retry.", &json!({"id": null, "displays": []}))?;
            Ok(completion.into())
        }
    }
}

pub fn flush(cli: &Invocation) -> Result<Exit> {
    let home = &mut cli.open_home_caught_up()?;
    let report = sends::flush(home)?;
    let mut exit = report.completion.into();
    for rollout in rollouts::advance_all(home)? {
        print::note(rollout::summary(&rollout));
        if rollout.state == rollouts::RolloutState::Halted {
            exit = Exit::NotAllSucceeded;
        }
    }
    let flushed = count(report.flushed.len(), "send");
    cli.confirm(format_args!("Flushed {flushed}; {} left in the spool.", report.spooled), &json!(report))?;
    Ok(exit)
}
