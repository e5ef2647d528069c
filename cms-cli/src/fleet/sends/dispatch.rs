//! The steps that a send and a retry share, once they know what goes to whom.

use anyhow::Result;

use super::options::{SendOptions, Wait};
use super::record::{self, Recorded, SendPlan};
use super::report::{Goal, SendReport};
use super::spool::{self, Drained};
use super::submit::submit;
use super::{duplicates, follow};
use crate::client::RelayError;
use crate::fleet::home::Home;
use crate::registry::{SendRecord, SubmitStage};

pub fn dispatch(home: &mut Home, plan: &SendPlan, options: SendOptions) -> Result<SendReport> {
    let Recorded { mut send, mut is_new } = record::record(home, plan)?;
    if let Some(duplicate) = duplicates::merge(home, &send, plan)? {
        send = duplicate;
        is_new = false;
    }
    match submit_after_spool(home, &send) {
        Ok(()) => send.spooled = false,
        Err(error) if options.may_spool && error.downcast_ref().is_some_and(RelayError::is_transient) => {
            send = spool::add(home, send, plan)?;
            home.notice(format_args!("{error}; the send is spooled for `beckon flush` or the next send"));
        }
        Err(error) if send.spooled => return Err(error.context(format!("send {} stays spooled", send.id))),
        Err(error) => {
            let was_taken_back = is_new && home.registry.withdraw_send(send.id)?;
            if was_taken_back {
                return Err(error);
            }
            return Err(error.context(format!("send {} may have reached some displays", send.id)));
        }
    }

    let mut outcomes = follow::stored_outcomes(home, &send)?;
    let is_doubtful =
        outcomes.iter().any(|outcome| matches!(outcome.message.stage, SubmitStage::Doubtful(_)));
    let relay_may_know_more = !is_new || is_doubtful;
    if !send.spooled && (options.wait != Wait::No || relay_may_know_more) {
        follow::follow(home, &send, &mut outcomes, options.wait)?;
    }
    Ok(SendReport::new(send, outcomes, Goal::after(options.wait)))
}

/// So that a display gets its instructions in the order in which they were given.
fn submit_after_spool(home: &mut Home, send: &SendRecord) -> Result<()> {
    spool::drain(home, &mut Drained::default())?;
    submit(home, send)?;
    Ok(())
}
