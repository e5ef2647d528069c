//! `key`.

use anyhow::{Context, Result};
use beckon_host::wall_clock;
use beckon_proto::api::FleetRequest;
use beckon_proto::keys::SealingKey;
use beckon_proto::rotation::RekeyOrder;
use serde_json::json;

use crate::arguments::{KeyCommand, Targets};
use crate::home::Home;
use crate::print::{count, note};
use crate::registry::{Cms, Display, Kind};
use crate::relay::RelayError;

pub fn run(home: &mut Home, command: &KeyCommand) -> Result<()> {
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
    let old = home.cms.clone();
    let (key, link) = home.registry.begin_rotation(&old, (!revoke).then(wall_clock))?;
    let is_revoked = link.honour_until.is_none();
    let chain = [&old.chain[..], &[link]].concat();
    match home.relay.tell(FleetRequest::Succeed { chain: chain.clone() }) {
        Err(error @ RelayError::NoAnswer { .. }) => {
            return Err(error).context("the rotation may have begun; run it again to finish");
        }
        Err(error) => {
            return home.registry.abandon_rotation().and(Err(error).context("the key was not replaced"));
        }
        Ok(()) => {}
    }
    home.cms = Cms { key, chain, ..old.clone() };
    home.registry.save_cms(&home.cms)?;
    home.push()?;
    home.close_book(&old)?;
    // These were signed with the old key.
    let waiting = home.registry.rekeying()?;
    order_new_keys(home, &waiting)?;
    if is_revoked {
        note(
            "agents will reject waiting messages and manifests that the old key signed; send and publish them again",
        );
    }
    if home.cms.is_shared {
        note("the fleet's other homes need the new secret, from `beckon key export`");
    }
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
        .partition(|display| display.kind() == Kind::Agent);
    if !stock.is_empty() {
        note(format_args!(
            "left out {}, since Xibo's make their own keys",
            count(stock.len(), "stock player")
        ));
    }
    // First, so that no answer can come that nobody will ask for.
    home.registry.mark_rekeying(&agents)?;
    order_new_keys(home, &agents)?;
    home.push()?;
    let sentence = format!(
        "Told {} to make a new key. Each does so when it next connects.",
        count(agents.len(), "agent")
    );
    home.confirm(sentence, &json!({"displays": agents.iter().map(|agent| &agent.name).collect::<Vec<_>>()}))
}

fn order_new_keys(home: &mut Home, agents: &[Display]) -> Result<()> {
    let order = |agent: &Display| {
        let key = SealingKey::from_der(&agent.public_key).with_context(|| agent.name.to_string())?;
        Ok(RekeyOrder::sign(&home.cms.key, agent.channel.clone(), key.fingerprint()))
    };
    let orders = agents.iter().map(order).collect::<Result<Vec<_>>>()?;
    Ok(home.relay.rekey(&orders)?)
}
