//! The fleet as rows that an import reads back.

use anyhow::Result;
use beckon_proto::keys::SealingKey;
use serde::Serialize;

use super::{group_list, sheet};
use crate::fleet::home::Home;

#[derive(Serialize)]
pub struct ExportRow {
    name: String,
    kind: &'static str,
    channel: String,
    groups: String,
    public_key: String,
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
        });
    }
    Ok(rows)
}

pub fn to_csv(rows: Vec<ExportRow>) -> Result<Vec<u8>> {
    let cells = |row: ExportRow| [row.name, row.kind.into(), row.channel, row.groups, row.public_key];
    sheet::write(["name", "kind", "channel", "groups", "public_key"], rows.into_iter().map(cells))
}
