//! Keeps a home up to date with its agents, its relay and the fleet's other homes.
//!
//! Homes stay alike through a sync namespace on the relay: one record for each display, invite and rule, which
//! the relay can neither read nor forge. [`pull`] reads the others' records, and [`push`] leaves this home's.

mod cipher;
mod enrolment;
mod incoming;
mod outgoing;
mod rekeying;
mod resync;
mod watermark;

use anyhow::Result;

pub(super) use enrolment::enrol_new_agents;
pub(super) use incoming::pull;
pub(super) use outgoing::{close_namespace, push};
pub(super) use rekeying::order_new_keys;
pub(super) use watermark::{advance_watermark, check_watermark};

use super::home::Home;
use crate::client::RelayError;

/// Learns what other homes and displays have done. The fleet can be read without the relay, so failing to
/// reach it is no error.
pub fn catch_up(home: &mut Home) -> Result<()> {
    let Err(error) = fetch_changes(home) else { return share(home) };
    let Some(relay_error) = error.downcast_ref::<RelayError>() else { return Err(error) };
    if may_be_behind(home)? {
        warn(home, "the fleet may have changed lately", relay_error);
    }
    home.is_cut_off = true;
    Ok(())
}

/// Tells the relay what has changed here or, if it is out of reach, leaves that for the next command.
pub fn share(home: &mut Home) -> Result<()> {
    if home.is_cut_off {
        return Ok(());
    }
    let Err(error) = push(home) else { return Ok(()) };
    let Some(relay_error) = error.downcast_ref::<RelayError>() else { return Err(error) };
    // With one home, nobody is waiting for it.
    if home.cms.is_shared {
        warn(home, "the fleet's other homes have not been told", relay_error);
        home.is_cut_off = true;
    }
    Ok(())
}

fn fetch_changes(home: &mut Home) -> Result<()> {
    pull(home)?;
    enrol_new_agents(home)?;
    rekeying::take_new_keys(home)
}

/// Whether anyone else could have changed the fleet.
fn may_be_behind(home: &Home) -> Result<bool> {
    Ok(home.cms.is_shared
        || home.registry.recovery()?.must_resync
        || !home.registry.open_invites()?.is_empty()
        || !home.registry.rekeying()?.is_empty())
}

fn warn(home: &Home, consequence: &str, error: &RelayError) {
    // A stock XMR never keeps records, so the notice would come with every command.
    if !matches!(error, RelayError::StockXmr) {
        home.notice(format_args!("{consequence}: {error}"));
    }
}
