//! Sending again, freshly sealed, to the displays where a send did not succeed.

use anyhow::Result;
use beckon_proto::{SendId, State, Ttl};
use beckon_sys::wall_clock;

use super::dispatch::dispatch;
use super::options::{SendOptions, Wait};
use super::outcome::{DisplayOutcome, Status};
use super::record::SendPlan;
use super::report::{Completion, SendReport};
use super::{follow, lookup, timeout};
use crate::fleet::home::Home;
use crate::fleet::text::count;
use crate::registry::{Display, MessageRecord, SendRecord};

pub struct RetryRequest {
    /// The earlier send's key, its id or a part of its id.
    pub id: String,
    /// Also where it may have run, and so may run twice.
    pub force: bool,
    /// By default, as long as before.
    pub ttl: Option<Ttl>,
}

pub enum RetryReport {
    Sent(SendReport),
    /// It falls short if some display was left out because the send may have run there.
    NothingToRetry(Completion),
}

/// The displays where the earlier send did not succeed.
#[derive(Default)]
struct Candidates {
    displays: Vec<Display>,
    /// The earlier message to each of `displays`.
    messages: Vec<MessageRecord>,
    /// How many are left out because it may have run there.
    unconfirmed: usize,
    /// A send that has already retried some of them.
    retried_as: Option<SendId>,
}

pub fn retry(home: &mut Home, request: &RetryRequest, options: SendOptions) -> Result<RetryReport> {
    let earlier = lookup::find(home, &request.id)?;
    let mut outcomes = follow::stored_outcomes(home, &earlier)?;
    follow::follow(home, &earlier, &mut outcomes, Wait::No)?;
    let candidates = choose(home, &earlier, outcomes, request.force)?;
    give_notices(home, &earlier, &candidates);
    if candidates.displays.is_empty() {
        let completion =
            if candidates.unconfirmed > 0 { Completion::FellShort } else { Completion::Succeeded };
        return Ok(RetryReport::NothingToRetry(completion));
    }
    let instruction = earlier.instruction;
    let ttl =
        timeout::fit_to_pace(home, request.ttl, instruction.ttl, earlier.qos, candidates.displays.len())?;
    let plan = SendPlan {
        action: instruction.action,
        ttl,
        act_at: instruction.act_at.filter(|&at| at > wall_clock()),
        qos: earlier.qos,
        displays: candidates.displays,
        key: None,
        retries: candidates.messages,
    };
    Ok(RetryReport::Sent(dispatch(home, &plan, options)?))
}

fn choose(
    home: &Home,
    earlier: &SendRecord,
    outcomes: Vec<DisplayOutcome>,
    force: bool,
) -> Result<Candidates> {
    let mut candidates = Candidates::default();
    for outcome in outcomes.into_iter().filter(|outcome| outcome.status.is_unsuccessful()) {
        let may_have_run = outcome.status == Status::Known(State::Unconfirmed) || earlier.has_lost_past;
        if let Some(later) = outcome.message.retry {
            // That retry may have worked, so this one could run it twice.
            candidates.retried_as = Some(later);
        } else if may_have_run && !force {
            candidates.unconfirmed += 1;
        } else if let Some(display) = home.registry.display_at(outcome.message.display)? {
            candidates.displays.push(display);
            candidates.messages.push(outcome.message);
        }
    }
    Ok(candidates)
}

fn give_notices(home: &Home, earlier: &SendRecord, candidates: &Candidates) {
    if let Some(later) = candidates.retried_as {
        home.notice(format_args!(
            "left out the displays that were retried before; see `beckon status {later}`"
        ));
    }
    if candidates.unconfirmed > 0 {
        let displays = count(candidates.unconfirmed, "display");
        let how = if earlier.has_lost_past { ", or been retried before this home was restored" } else { "" };
        home.notice(format_args!("left out {displays} where it may have run{how}; --force includes them"));
    }
}
