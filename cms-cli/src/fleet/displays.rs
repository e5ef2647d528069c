//! Adding, renaming and removing displays.

use anyhow::{Context, Result, ensure};
use beckon_proto::keys::SealingKey;
use beckon_proto::seal::SealError;
use beckon_proto::seal::beckon::MIN_KEY_BITS;
use beckon_proto::{Channel, Name};

use super::home::Home;

/// With no `key`, it is a stock player that listens on a WebSocket.
pub fn add(
    home: &mut Home,
    name: &Name,
    channel: &Channel,
    key: Option<&SealingKey>,
    groups: &[Name],
) -> Result<()> {
    check_key(channel, key)?;
    let public_key = key.map(SealingKey::to_der).unwrap_or_default();
    home.registry.add_display(name, channel, &public_key, groups)
}

pub fn rename(home: &mut Home, name: &Name, new_name: &Name) -> Result<()> {
    home.registry.rename_display(name, new_name)
}

/// Returns their names as the fleet spelt them. Their messages are withdrawn when the change is shared.
pub fn remove(home: &mut Home, names: &[Name]) -> Result<Vec<Name>> {
    let displays = home.registry.displays_in(names, &[])?;
    home.registry.remove_displays(&displays)?;
    Ok(displays.into_iter().map(|display| display.name).collect())
}

pub(super) fn check_key(channel: &Channel, key: Option<&SealingKey>) -> Result<()> {
    if channel.is_agent() {
        let bits = key.context("that is an agent's channel, so it needs a key")?.bits();
        ensure!(bits >= MIN_KEY_BITS, SealError::WeakKey(bits));
    }
    Ok(())
}
