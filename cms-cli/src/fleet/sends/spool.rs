//! The spool: sends that wait on this machine for the relay to come back.

use anyhow::Result;
use beckon_proto::State;

use super::duplicates;
use super::record::SendPlan;
use super::submit::{KeyIsTaken, submit};
use super::timeout::has_timed_out;
use crate::fleet::home::Home;
use crate::fleet::locks;
use crate::fleet::text::count;
use crate::registry::{SendRecord, SubmitStage};

/// The sends that have left the spool.
#[derive(Default)]
pub struct Drained {
    pub submitted: Vec<SendRecord>,
    /// Those that had timed out, or whose key another home had used.
    pub dropped: Vec<SendRecord>,
}

/// Returns the send that now waits: this one, or an identical one that another process has just spooled.
pub fn add(home: &mut Home, send: SendRecord, plan: &SendPlan) -> Result<SendRecord> {
    if send.spooled {
        return Ok(send);
    }
    let _lock = locks::spool(home)?;
    if let Some(duplicate) = duplicates::merge_while_locked(home, &send, plan)? {
        return Ok(duplicate);
    }
    home.registry.set_spooled(send.id, true)?;
    Ok(SendRecord { spooled: true, ..send })
}

/// Submits the spooled sends in order, and fails at the first that cannot go. `drained` has those before it.
pub fn drain(home: &mut Home, drained: &mut Drained) -> Result<()> {
    if home.registry.spool_length()? == 0 {
        return Ok(());
    }
    let _lock = locks::spool(home)?;
    for send in home.registry.spooled_sends()? {
        let name = format!("spooled send {} ({})", send.id, send.instruction.action);
        match submit(home, &send) {
            Ok(0) if has_timed_out(&send) => {
                drained.dropped.push(take_out(home, send)?);
                home.notice(format_args!("{name} has timed out"));
            }
            Ok(messages) => {
                drained.submitted.push(take_out(home, send)?);
                home.notice(format_args!("submitted {name} for {}", count(messages, "display")));
            }
            Err(error) if error.is::<KeyIsTaken>() => {
                reject(home, &send, error.to_string())?;
                drained.dropped.push(take_out(home, send)?);
                home.notice(format_args!("{name} is rejected: {error}"));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// The caller holds the spool's lock.
pub fn take_out(home: &Home, send: SendRecord) -> Result<SendRecord> {
    home.registry.set_spooled(send.id, false)?;
    Ok(SendRecord { spooled: false, ..send })
}

fn reject(home: &mut Home, send: &SendRecord, reason: String) -> Result<()> {
    let messages = home.registry.messages(send.id)?;
    let rejected = SubmitStage::Settled(State::Rejected, reason);
    home.registry.set_stages(messages.iter().map(|message| (message.id, &rejected)))
}
