//! Making, listing and revoking invites. [`sync::catch_up`] enrols the agents that use them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use beckon_proto::api::{FleetRequest, InviteTerms};
use beckon_proto::invite::Invite as InviteToken;
use beckon_proto::keys::VerifyingKey;
use beckon_proto::{Name, Timestamp};
use beckon_sys::address::Addresses;
use beckon_sys::wall_clock;
use serde::Serialize;

use super::home::Home;
use super::sync;
use super::text::time_as_text;
use crate::registry::Invite;

const OPEN: &str = "open";

pub struct InviteRequest {
    pub groups: Vec<Name>,
    pub uses: u32,
    pub valid_for: Duration,
    /// In place of the fleet's own.
    pub display_urls: Option<Addresses>,
}

#[derive(Serialize)]
pub struct NewInvite {
    pub id: String,
    /// It is stored nowhere, so this is the only copy.
    pub token: String,
    pub uses: u32,
    #[serde(serialize_with = "time_as_text")]
    pub expires: Timestamp,
    pub groups: Vec<Name>,
    #[serde(skip)]
    pub display_urls: Addresses,
}

#[derive(Serialize)]
pub struct InviteStatus {
    pub id: String,
    pub state: &'static str,
    pub uses_left: u32,
    #[serde(serialize_with = "time_as_text")]
    pub expires: Timestamp,
    pub groups: Vec<Name>,
}

/// It needs no catching up. Call [`sync::share`] afterwards.
pub fn make(home: &mut Home, request: InviteRequest) -> Result<NewInvite> {
    let InviteRequest { groups, uses, valid_for, display_urls } = request;
    ensure!(valid_for.as_secs() > 0, "--expires must be one second or more");
    let display_urls = display_urls.unwrap_or_else(|| home.cms.display_urls.clone());
    let cms_key = home.cms.trust().oldest_honoured();
    let token = InviteToken::generate(display_urls.in_full(), cms_key, &mut rand::rng());
    let terms = InviteTerms {
        key: token.verifying_key(),
        fleet: home.cms.fleet(),
        uses,
        valid_seconds: valid_for.as_secs().try_into()?,
    };
    home.relay.invite(terms).context("cannot make an invite")?;
    home.registry.add_invite(terms, &groups)?;
    let expires = wall_clock() + valid_for;
    Ok(NewInvite { id: id_of(terms.key), token: token.to_string(), uses, expires, groups, display_urls })
}

/// Those that can still be used, or `all`.
pub fn list(home: &Home, all: bool) -> Result<Vec<InviteStatus>> {
    let mut listed = Vec::new();
    for invite in home.registry.invites()? {
        let state = state_of(&invite);
        if all || state == OPEN {
            let Invite { key, uses_left, expires, groups, .. } = invite;
            listed.push(InviteStatus { id: id_of(key), state, uses_left, expires, groups });
        }
    }
    Ok(listed)
}

/// Takes an invite's id or its token, and returns its id. It catches up by itself. Call [`sync::share`] afterwards.
pub fn revoke(home: &mut Home, id_or_token: &str) -> Result<String> {
    // Another home may have made it.
    sync::pull(home)?;
    let id = match id_or_token.parse::<InviteToken>() {
        Ok(token) => id_of(token.verifying_key()),
        Err(_) => id_or_token.trim().to_lowercase(),
    };
    let invites = home.registry.invites()?;
    let found = invites.iter().find(|invite| id_of(invite.key) == id);
    let key = found.context("this fleet has no such invite; see `beckon invite list`")?.key;
    home.relay.tell(FleetRequest::Revoke { key }).context("cannot revoke the invite")?;
    home.registry.mark_revoked(key)?;
    Ok(id)
}

fn id_of(key: VerifyingKey) -> String {
    format!("{key:.8}")
}

fn state_of(invite: &Invite) -> &'static str {
    if invite.is_revoked {
        "revoked"
    } else if invite.uses_left == 0 {
        "used up"
    } else if invite.expires <= wall_clock() {
        "expired"
    } else {
        OPEN
    }
}
