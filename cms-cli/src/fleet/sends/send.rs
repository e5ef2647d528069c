//! Sending an instruction.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use beckon_proto::{Action, Code, Qos, Timestamp, Ttl};
use beckon_sys::wall_clock;

use super::dispatch::dispatch;
use super::options::SendOptions;
use super::record::SendPlan;
use super::report::SendReport;
use super::timeout;
use crate::fleet::home::Home;
use crate::fleet::selection::Selection;

/// With these, a batch of the largest instructions still fits in one request.
const MAX_CRITERIA: usize = 16;
pub const MAX_CRITERION_BYTES: usize = 128;

/// A send as it is asked for. What is absent gets its default.
pub struct SendRequest {
    pub action: Action,
    pub selection: Selection,
    pub ttl: Option<Ttl>,
    pub qos: Option<Qos>,
    pub act_at: Option<ActAt>,
    /// Sends with the same key are delivered once.
    pub key: Option<Code>,
}

#[derive(Clone, Copy)]
pub enum ActAt {
    /// Counted from when the send is ready, however long that takes.
    After(Duration),
    Time(Timestamp),
}

impl ActAt {
    pub fn at(self, now: Timestamp) -> Timestamp {
        match self {
            Self::After(delay) => now + delay,
            Self::Time(time) => time,
        }
    }
}

pub fn send(home: &mut Home, request: SendRequest, options: SendOptions) -> Result<SendReport> {
    let plan = plan(home, request)?;
    dispatch(home, &plan, options)
}

fn plan(home: &mut Home, request: SendRequest) -> Result<SendPlan> {
    let SendRequest { action, selection, ttl, qos, act_at, key } = request;
    check_size(&action)?;
    let displays = selection.resolve(home)?;
    ensure!(!displays.is_empty(), "the fleet has no displays yet; invite one with `beckon invite`");
    let Some(act_at) = act_at else {
        let qos = qos.unwrap_or(action.default_qos());
        let ttl = timeout::fit_to_pace(home, ttl, Ttl::DEFAULT, qos, displays.len())?;
        return Ok(SendPlan { action, ttl, act_at: None, qos, displays, key, retries: Vec::new() });
    };
    // The pace must not hold a message past its time to act.
    let qos = qos.unwrap_or(Qos::HIGHEST);
    let now = wall_clock();
    let act_at = act_at.at(now);
    ensure!(act_at >= now, "--at is in the past");
    // The timeout counts from the time to act.
    let seconds_until = act_at.since(now).as_secs() + 1;
    let seconds_after = u64::from(ttl.unwrap_or(Ttl::DEFAULT).seconds());
    let ttl = Ttl::try_from(seconds_until + seconds_after)
        .ok()
        .context("--at is too far off: with its timeout, an instruction lasts 30 days at most")?;
    Ok(SendPlan { action, ttl, act_at: Some(act_at), qos, displays, key, retries: Vec::new() })
}

pub fn check_size(action: &Action) -> Result<()> {
    if let Action::CriteriaUpdate { criteria_updates } = action {
        ensure!(
            criteria_updates.len() <= MAX_CRITERIA,
            "one instruction takes at most {MAX_CRITERIA} values"
        );
        for criterion in criteria_updates {
            ensure!(
                criterion.value.len() <= MAX_CRITERION_BYTES,
                "a value is at most {MAX_CRITERION_BYTES} bytes"
            );
        }
    }
    Ok(())
}
