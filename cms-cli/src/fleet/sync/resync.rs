//! Telling a relay again what agents need from it, apart from messages.

use anyhow::Result;
use beckon_proto::api::{FleetRequest, InviteTerms};
use beckon_sys::wall_clock;

use super::rekeying::order_new_keys;
use crate::fleet::home::Home;
use crate::registry::Invite;

/// Each step changes nothing if the relay has it already.
pub fn resync(home: &mut Home) -> Result<()> {
    if !home.cms.chain.is_empty() {
        home.relay.tell(FleetRequest::Succeed { chain: home.cms.chain.clone() })?;
    }
    for invite in home.registry.invites()? {
        resync_invite(home, &invite)?;
    }
    let rekeying = home.registry.rekeying()?;
    order_new_keys(home, &rekeying)?;
    home.registry.note_relay_loss(wall_clock())?;
    home.registry.finish_resync()
}

fn resync_invite(home: &mut Home, invite: &Invite) -> Result<()> {
    let seconds_left = invite.expires.since(wall_clock()).as_secs();
    if seconds_left == 0 {
        return Ok(());
    }
    if invite.can_be_used() {
        home.relay.invite(InviteTerms {
            key: invite.key,
            fleet: home.cms.fleet(),
            uses: invite.uses_left,
            valid_seconds: seconds_left.try_into()?,
        })?;
    } else {
        home.relay.tell(FleetRequest::Revoke { key: invite.key })?;
    }
    Ok(())
}
