//! The fleet as rows that an import reads back.

use anyhow::Result;
use beckon_proto::keys::SealingKey;
use serde::Serialize;

use super::{group_list, sheet};
use crate::fleet::home::Home;
use crate::registry::ExpectedDevice;

#[derive(Serialize)]
pub struct ExportRow {
    name: String,
    kind: &'static str,
    channel: String,
    groups: String,
    public_key: String,
    zone: String,
    serial: String,
}

pub fn export(home: &Home) -> Result<Vec<ExportRow>> {
    let mut memberships = home.registry.memberships()?;
    let mut rows = Vec::new();
    for display in home.registry.all_displays()? {
        let groups = memberships.remove(&display.row).unwrap_or_default();
        let key = SealingKey::from_der(&display.public_key);
        rows.push(ExportRow {
            name: display.name.to_string(),
            kind: display.kind().as_str(),
            channel: display.channel.as_str().into(),
            groups: group_list::join(&groups),
            public_key: key.map(|key| key.to_base64()).unwrap_or_default(),
            zone: display.zone,
            serial: display.serial,
        });
    }
    for ExpectedDevice { serial, name, groups, zone } in home.registry.expected_devices()? {
        let groups: Vec<_> = groups.iter().map(ToString::to_string).collect();
        let (name, serial, groups) = (name.to_string(), serial.to_string(), group_list::join(&groups));
        rows.push(ExportRow {
            name,
            kind: "",
            channel: String::new(),
            groups,
            public_key: String::new(),
            zone,
            serial,
        });
    }
    Ok(rows)
}

pub fn to_csv(rows: Vec<ExportRow>) -> Result<Vec<u8>> {
    let cells = |row: ExportRow| {
        [row.name, row.kind.into(), row.channel, row.groups, row.public_key, row.zone, row.serial]
            .map(sheet::text)
    };
    sheet::write(
        ["name", "kind", "channel", "groups", "public_key", "zone", "serial"],
        rows.into_iter().map(cells),
    )
}
