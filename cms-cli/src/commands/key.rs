//! `key`.

use anyhow::{Context, Result};
use beckon_proto::api::{FleetRequest, Refusal, RefusalKind};
use beckon_proto::keys::SigningKey;
use beckon_proto::rotation::Succession;
use beckon_sys::wall_clock;
use serde_json::json;

use crate::arguments::{KeyCommand, Targets};
use crate::client::RelayError;
use crate::home::Home;
use crate::print::{count, note};
use crate::registry::{Cms, DisplayKind};

pub fn run(home: &mut Home, command: &KeyCommand) -> Result<()> {
    if let KeyCommand::Rotate { revoke } = *command
        && let Some((key, link)) = home.registry.pending_rotation()?
    {
        let is_enough = !revoke || link.honour_until.is_none();
        finish_rotation(home, key, link)?;
        if is_enough {
            return announce_rotation(home);
        }
    }
    // None of these may go ahead on an old view of the fleet.
    home.pull()?;
    home.catch_up()?;
    match command {
        KeyCommand::Export => export(home),
        KeyCommand::Rotate { revoke } => rotate(home, *revoke),
        KeyCommand::RotateDisplay { targets, .. } => rotate_displays(home, targets),
    }
}

fn export(home: &mut Home) -> Result<()> {
    home.cms.is_shared = true;
    home.registry.save_cms(&home.cms)?;
    home.pull().and_then(|()| home.push()).context("cannot give the relay the fleet")?;
    note("whoever holds this secret can command the whole fleet");
    let secret = home.cms.to_secret();
    home.confirm(&secret, &json!({"secret": secret}))
}

fn rotate(home: &mut Home, revoke: bool) -> Result<()> {
    let key = SigningKey::generate(&mut rand::rng());
    let link = Succession::sign(&home.cms.key, key.verifying_key(), (!revoke).then(wall_clock));
    home.registry.begin_rotation(&key, &link)?;
    finish_rotation(home, key, link)?;
    announce_rotation(home)
}

/// Each step can be done again, and the new key is on disk throughout.
fn finish_rotation(home: &mut Home, key: SigningKey, link: Succession) -> Result<()> {
    let old = home.cms.clone();
    let chain = [&old.chain[..], &[link]].concat();
    let told = home.relay.tell(FleetRequest::Succeed { chain: chain.clone() });
    // Only this shows that the relay does not have it, and never will.
    if matches!(
        &told,
        Err(RelayError::Refused(Refusal { kind: RefusalKind::Invalid, .. }) | RelayError::StockXmr)
    ) {
        home.registry.abandon_rotation()?;
        return told.context("the key was not replaced");
    }
    home.cms = Cms { key, chain, ..old.clone() };
    let told = told.map_err(Into::into).and_then(|()| home.close_book(&old));
    // Orders that still wait were signed with the old key.
    let waiting = home.registry.rekeying()?;
    told.and_then(|()| home.order_new_keys(&waiting))
        .context("the rotation is not finished; run it again")?;
    home.registry.save_cms(&home.cms)?;
    home.share()
}

fn announce_rotation(home: &Home) -> Result<()> {
    let is_revoked = home.cms.chain.last().is_some_and(|link| link.honour_until.is_none());
    if is_revoked {
        note(
            "agents will reject waiting messages and manifests that the old key signed; send and publish them again",
        );
    }
    if home.cms.is_shared {
        note("the fleet's other homes need the new secret, from `beckon key export`");
    }
    note("take a new backup with `beckon backup FILE`: the old ones lack this key");
    let key = home.cms.key.verifying_key();
    home.confirm(
        "Replaced the CMS's key. Each agent follows when it next connects.",
        &json!({"key": key, "revoked": is_revoked}),
    )
}

fn rotate_displays(home: &mut Home, targets: &Targets) -> Result<()> {
    let (agents, stock): (Vec<_>, Vec<_>) = home
        .registry
        .select(&targets.display, &targets.group)?
        .into_iter()
        .partition(|display| display.kind() == DisplayKind::Agent);
    if !stock.is_empty() {
        note(format_args!(
            "left out {}, since Xibo's make their own keys",
            count(stock.len(), "stock player")
        ));
    }
    // First, so that no answer can come that nobody will ask for.
    home.registry.mark_rekeying(&agents)?;
    home.order_new_keys(&agents)?;
    home.push()?;
    let sentence = format!(
        "Told {} to make a new key. Each does so when it next connects.",
        count(agents.len(), "agent")
    );
    home.confirm(sentence, &json!({"displays": agents.iter().map(|agent| &agent.name).collect::<Vec<_>>()}))
}
