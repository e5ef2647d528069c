//! Adding, changing and removing displays.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use beckon_proto::keys::SealingKey;
use beckon_proto::seal::SealError;
use beckon_proto::seal::beckon::MIN_KEY_BITS;
use beckon_proto::{Channel, Name};
use jiff::tz::TimeZone;

use super::home::Home;
use super::selection::Selection;
use crate::registry::ExpectedDevice;
use crate::registry::names::folded;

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
/// A device that is only expected is removed by its name too.
pub fn remove(home: &mut Home, names: &[Name]) -> Result<Vec<Name>> {
    let wanted: HashSet<_> = names.iter().map(folded).collect();
    let mut devices = home.registry.expected_devices()?;
    devices.retain(|device| wanted.contains(&folded(&device.name)));
    let expected: HashSet<_> = devices.iter().map(|device| folded(&device.name)).collect();
    let others: Vec<_> = names.iter().filter(|name| !expected.contains(&folded(name))).cloned().collect();
    let displays = home.registry.displays_in(&others, &[])?;
    home.registry.remove_displays(&displays, &devices)?;
    let removed = displays.into_iter().map(|display| display.name);
    Ok(removed.chain(devices.into_iter().map(|device| device.name)).collect())
}

/// Removes `old`, and gives `new` its name, groups and zone, and with those its rules. Returns that name.
pub fn replace(home: &mut Home, old: &Name, new: &Name) -> Result<Name> {
    home.registry.replace_display(old, new)
}

/// An empty `zone` leaves each to its device's own. Returns the displays' names.
pub fn set_zone(home: &mut Home, selection: &Selection, zone: &str) -> Result<Vec<Name>> {
    let displays = selection.resolve(home)?;
    home.registry.set_zone(&displays, zone)?;
    Ok(displays.into_iter().map(|display| display.name).collect())
}

/// The devices that an import has described, and that have yet to join.
pub fn expected(home: &Home) -> Result<Vec<ExpectedDevice>> {
    home.registry.expected_devices()
}

/// The zone's name as IANA spells it.
pub fn zone_named(text: &str) -> Result<String> {
    let zone = TimeZone::get(&text.trim().replace(' ', "_")).ok();
    let name = zone.as_ref().and_then(TimeZone::iana_name);
    Ok(name
        .with_context(|| format!("{text:?} is not a time zone; expected a name such as Europe/Oslo"))?
        .into())
}

pub(super) fn check_key(channel: &Channel, key: Option<&SealingKey>) -> Result<()> {
    if channel.is_agent() {
        let bits = key.context("that is an agent's channel, so it needs a key")?.bits();
        ensure!(bits >= MIN_KEY_BITS, SealError::WeakKey(bits));
    }
    Ok(())
}
