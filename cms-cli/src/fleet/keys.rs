//! Exporting and replacing the CMS's key, and having agents replace theirs.

use anyhow::{Context, Result};
use beckon_proto::Name;
use beckon_proto::api::{FleetRequest, RefusalKind};
use beckon_proto::keys::{SigningKey, VerifyingKey};
use beckon_proto::rotation::Succession;
use beckon_sys::wall_clock;
use serde::Serialize;

use super::home::Home;
use super::selection::Selection;
use super::text::count;
use super::{standing, sync};
use crate::client::RelayError;
use crate::registry::{Cms, DisplayKind};

const UNFINISHED: &str = "the rotation is not finished; run it again";

#[derive(Serialize)]
pub struct Rotated {
    pub key: VerifyingKey,
    /// Whether agents stop honouring what the old key signed.
    pub revoked: bool,
}

/// Returns the secret from which another home is set up. From now on, this home expects there to be others.
pub fn export(home: &mut Home) -> Result<String> {
    insist_on_catching_up(home)?;
    home.cms.is_shared = true;
    home.registry.save_cms(&home.cms)?;
    let unshared = "cannot give the relay the fleet";
    sync::pull(home).context(unshared)?;
    sync::push(home).context(unshared)?;
    home.notice("whoever holds this secret can command the whole fleet");
    Ok(home.cms.to_secret())
}

/// An interrupted rotation is finished first, and is enough unless this one is to `revoke` and that one was not.
pub fn rotate(home: &mut Home, revoke: bool) -> Result<Rotated> {
    if let Some((key, link)) = home.registry.pending_rotation()? {
        let is_enough = !revoke || link.honour_until.is_none();
        finish_rotation(home, key, link)?;
        if is_enough {
            return Ok(announce_rotation(home));
        }
    }
    insist_on_catching_up(home)?;
    let key = SigningKey::generate(&mut rand::rng());
    let honour_until = if revoke { None } else { Some(wall_clock()) };
    let link = Succession::sign(&home.cms.key, key.verifying_key(), honour_until);
    home.registry.begin_rotation(&key, &link)?;
    finish_rotation(home, key, link)?;
    Ok(announce_rotation(home))
}

/// Orders the selected agents to make new keys, and returns their names.
pub fn rotate_displays(home: &mut Home, selection: &Selection) -> Result<Vec<Name>> {
    insist_on_catching_up(home)?;
    let displays = selection.resolve(home)?;
    let (agents, stock): (Vec<_>, Vec<_>) =
        displays.into_iter().partition(|display| display.kind() == DisplayKind::Agent);
    if !stock.is_empty() {
        let players = count(stock.len(), "stock player");
        home.notice(format_args!("left out {players}, since Xibo's make their own keys"));
    }
    // First, so that no answer can come that nobody will ask for.
    home.registry.mark_rekeying(&agents)?;
    sync::order_new_keys(home, &agents)?;
    sync::push(home)?;
    Ok(agents.into_iter().map(|agent| agent.name).collect())
}

/// Nothing here may go ahead on an old view of the fleet, which `catch_up` alone would allow.
fn insist_on_catching_up(home: &mut Home) -> Result<()> {
    sync::pull(home)?;
    sync::catch_up(home)
}

/// Each step can be done again, and the new key is on disk throughout.
fn finish_rotation(home: &mut Home, key: SigningKey, link: Succession) -> Result<()> {
    let old = home.cms.clone();
    let mut chain = old.chain.clone();
    chain.push(link);
    if let Err(error) = home.relay.tell(FleetRequest::Succeed { chain: chain.clone() }) {
        if !is_refused_for_good(&error) {
            return Err(error).context(UNFINISHED);
        }
        home.registry.abandon_rotation()?;
        return Err(error).context("the key was not replaced");
    }
    home.cms = Cms { key, chain, ..old.clone() };
    sync::close_namespace(home, &old).context(UNFINISHED)?;
    // Orders that still wait were signed with the old key.
    let waiting = home.registry.rekeying()?;
    sync::order_new_keys(home, &waiting).context(UNFINISHED)?;
    home.registry.save_cms(&home.cms)?;
    sync::catch_up(home)?;
    standing::reconcile(home)?;
    Ok(())
}

/// Only these show that the relay does not have the succession, and never will.
fn is_refused_for_good(error: &RelayError) -> bool {
    match error {
        RelayError::Refused(refusal) => refusal.kind == RefusalKind::Invalid,
        RelayError::StockXmr => true,
        RelayError::Unreachable { .. } | RelayError::NoAnswer { .. } => false,
    }
}

fn announce_rotation(home: &Home) -> Rotated {
    let revoked = home.cms.chain.last().is_some_and(|link| link.honour_until.is_none());
    if revoked {
        home.notice(
            "agents will reject waiting messages and manifests that the old key signed; send and publish them again",
        );
    }
    if home.cms.is_shared {
        home.notice("the fleet's other homes need the new secret, from `beckon key export`");
    }
    home.notice("take a new backup with `beckon backup FILE`: the old ones lack this key");
    Rotated { key: home.cms.key.verifying_key(), revoked }
}
