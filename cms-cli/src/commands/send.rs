//! `send`, and the commands that act on a send afterwards.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use beckon_proto::{Qos, State, Ttl};
use beckon_sys::wall_clock;
use clap::error::ErrorKind;
use serde_json::json;

use crate::Exit;
use crate::arguments::{Manner, SendArguments, Wait};
use crate::client::RelayError;
use crate::home::Home;
use crate::print::{count, note};
use crate::registry::{SendRecord, SubmitStage};
use crate::sending::{Detail, Order, Status};

/// How long `cancel` waits for agents to say that they have dropped a send.
const ANSWER_TIME: Duration = Duration::from_millis(1500);

/// Exits with a usage error unless the send names its displays in exactly one way.
pub fn check_targets(arguments: &SendArguments) {
    if arguments.all != arguments.targets.is_empty() {
        let rule = "say which displays: either --all, or --display NAME and --group GROUP\n";
        clap::Error::raw(ErrorKind::MissingRequiredArgument, rule).exit();
    }
}

pub fn send(home: &mut Home, arguments: SendArguments) -> Result<Exit> {
    let SendArguments { action, targets, ttl, qos, key, at, manner, .. } = arguments;
    let action = action.into_action(&home.cms.trust())?;
    let displays = home.registry.select(&targets.display, &targets.group)?;
    ensure!(!displays.is_empty(), "the fleet has no displays yet; invite one with `beckon invite`");
    // The pace must not hold a message past its time to act.
    let qos = qos.unwrap_or(if at.is_some() { Qos::HIGHEST } else { action.default_qos() });
    let ttl = match at {
        Some(_) => ttl.unwrap_or(Ttl::DEFAULT),
        None => home.fit_timeout(ttl, Ttl::DEFAULT, qos, displays.len())?,
    };
    // The timeout counts from the time to act.
    let (now, act_at) = (wall_clock(), at.map(|at| at.resolve(wall_clock())));
    ensure!(act_at.is_none_or(|at| at >= now), "--at is in the past");
    let wait = act_at.map_or(0, |at| at.since(now).as_secs() + 1);
    let ttl = Ttl::try_from(u64::from(ttl.seconds()) + wait)
        .ok()
        .context("--at is too far off: with its timeout, an instruction lasts 30 days at most")?;
    home.send(&Order { qos, action, ttl, act_at, displays, key, retries: &[] }, &manner)
}

pub fn status(home: &mut Home, id: Option<&str>, wait: &Wait) -> Result<Exit> {
    let send = match id {
        Some(id) => home.find_send(id)?,
        None => home.registry.latest_send()?.context("nothing has been sent from here lately")?,
    };
    let mut rows = home.rows(&send)?;
    home.follow(&send, &mut rows, wait)?;
    home.report(&send, &rows, if wait.is_wanted() { Detail::Outcomes } else { Detail::Progress })
}

pub fn cancel(home: &mut Home, id: &str, wait: Wait) -> Result<Exit> {
    let send = withdraw(home, id)?;
    let mut rows = home.rows(&send)?;
    let wait = if wait.is_wanted() { wait } else { Wait { wait: true, wait_for: Some(ANSWER_TIME) } };
    home.follow(&send, &mut rows, &wait)?;
    let exit = home.report(&send, &rows, Detail::Cancellation)?;
    let (ended, open): (Vec<_>, Vec<_>) =
        rows.iter().filter(|row| !row.status.never_runs()).partition(|row| row.is_final);
    if !ended.is_empty() {
        note(format_args!("it may have been too late to cancel for {}", count(ended.len(), "display")));
    }
    if !open.is_empty() {
        note(format_args!(
            "{} may have it, or have begun it. The relay will not send it again, and an agent that has not begun it is told \
             to drop it; see `beckon status {}`",
            count(open.len(), "display"),
            send.id
        ));
    }
    Ok(exit)
}

fn withdraw(home: &mut Home, id: &str) -> Result<SendRecord> {
    let _lock = home.lock_spool()?;
    let mut send = home.find_send(id)?;
    let _send_lock = home.lock_send(send.id)?;
    // First, so that it stays here even if the relay cannot be told.
    home.registry.set_spooled(send.id, false)?;
    send.spooled = false;
    let mut rows = home.rows(&send)?;
    let told =
        home.withdraw(&send, &mut rows).context("the relay may still send what it has; cancel it again");
    // That the relay has no record of a message does not show that it never had it, or never will.
    let doubt =
        SubmitStage::Doubtful("it went to the relay, which did not answer and has no record of it".into());
    let cancelled = SubmitStage::Settled(State::Cancelled, "it never reached the relay".into());
    let unsubmitted = rows.iter().filter(|row| row.status == Status::Unsubmitted);
    home.registry.set_stages(
        unsubmitted.map(|row| (row.message.id, if row.is_open() { &doubt } else { &cancelled })),
    )?;
    told.map(|()| send)
}

pub fn retry(home: &mut Home, id: &str, force: bool, ttl: Option<Ttl>, manner: &Manner) -> Result<Exit> {
    let earlier = home.find_send(id)?;
    let mut rows = home.rows(&earlier)?;
    home.refresh(&earlier, &mut rows)?;
    let (mut retries, mut displays, mut unconfirmed, mut retried_as) = (Vec::new(), Vec::new(), 0, None);
    for row in rows {
        match (row.status, row.message.retry) {
            (Status::Known(state), _) if !state.is_unsuccessful() => {}
            (Status::Spooled | Status::Unsubmitted, _) => {}
            // That retry may have worked, so this one could run it twice.
            (_, Some(later)) => retried_as = Some(later),
            (Status::Known(State::Unconfirmed), None) if !force => unconfirmed += 1,
            (_, None) if earlier.has_lost_past && !force => unconfirmed += 1,
            (_, None) => {
                if let Some(display) = home.registry.display_at(row.message.display)? {
                    displays.push(display);
                    retries.push(row.message);
                }
            }
        }
    }
    if let Some(later) = retried_as {
        note(format_args!("left out the displays that were retried before; see `beckon status {later}`"));
    }
    if unconfirmed > 0 {
        let how = if earlier.has_lost_past { ", or been retried before this home was restored" } else { "" };
        note(format_args!(
            "left out {} where it may have run{how}; --force includes them",
            count(unconfirmed, "display")
        ));
    }
    if displays.is_empty() {
        home.confirm("Nothing to retry.", &json!({"id": null, "displays": []}))?;
        return Ok(if unconfirmed > 0 { Exit::NotAllSucceeded } else { Exit::AllWell });
    }
    let ttl = home.fit_timeout(ttl, earlier.instruction.ttl, earlier.qos, displays.len())?;
    home.send(
        &Order {
            action: earlier.instruction.action,
            ttl,
            act_at: earlier.instruction.act_at.filter(|&at| at > wall_clock()),
            qos: earlier.qos,
            displays,
            key: None,
            retries: &retries,
        },
        manner,
    )
}

pub fn flush(home: &mut Home) -> Result<Exit> {
    let (flushed, exit) = match home.flush() {
        Ok(flushed) => (flushed, Exit::AllWell),
        Err(error) if error.downcast_ref().is_some_and(RelayError::is_transient) => {
            note(error);
            (Vec::new(), Exit::Spooled)
        }
        Err(error) => return Err(error),
    };
    let mut lost = false;
    for send in &flushed {
        lost |= home
            .rows(send)?
            .iter()
            .any(|row| matches!(row.status, Status::Known(state) if state.is_unsuccessful()));
    }
    let (ids, left) =
        (flushed.iter().map(|send| send.id).collect::<Vec<_>>(), home.registry.spooled_sends()?.len());
    let sentence = format!("Flushed {}; {left} left in the spool.", count(ids.len(), "send"));
    home.confirm(sentence, &json!({"flushed": ids, "spooled": left}))?;
    Ok(if lost { Exit::NotAllSucceeded } else { exit })
}
