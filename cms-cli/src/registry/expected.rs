//! Devices that an import has described by their serial numbers, and that have yet to join.

use anyhow::Result;
use beckon_proto::{Code, Name};
use beckon_sys::store::Json;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Registry;

/// Homes share it as JSON, so the names are fixed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExpectedDevice {
    pub serial: Code,
    pub name: Name,
    pub groups: Vec<Name>,
    /// Empty if it has none.
    pub zone: String,
}

/// Two serial numbers are the same if this is. Labels and spreadsheets drop leading zeros.
pub fn folded_serial(serial: &str) -> String {
    serial.trim().trim_start_matches('0').to_lowercase()
}

fn subject(serial: &Code) -> Vec<u8> {
    Sha256::digest(format!("serial\0{}", folded_serial(serial.as_str())))[..16].to_vec()
}

pub(super) fn put(connection: &Connection, subject: &[u8], device: Option<&ExpectedDevice>) -> Result<()> {
    let upsert = "INSERT INTO expected VALUES (?1, ?2) ON CONFLICT DO UPDATE SET device = ?2";
    connection.prepare_cached(upsert)?.execute(params![subject, device.map(Json)])?;
    Ok(())
}

pub(super) fn expect(connection: &Connection, device: &ExpectedDevice) -> Result<()> {
    put(connection, &subject(&device.serial), Some(device))
}

/// The outer option says whether the subject is a serial number's at all.
pub(super) fn with_subject(
    connection: &Connection,
    subject: &[u8],
) -> Result<Option<Option<ExpectedDevice>>> {
    let mut select = connection.prepare_cached("SELECT device FROM expected WHERE subject = ?")?;
    let found: Option<Option<Json<_>>> = select.query_row([subject], |row| row.get(0)).optional()?;
    Ok(found.map(|device| device.map(|Json(device)| device)))
}

/// The device is then no longer expected.
pub(super) fn take(connection: &Connection, serial: &Code) -> Result<Option<ExpectedDevice>> {
    let subject = subject(serial);
    let device = with_subject(connection, &subject)?.flatten();
    if device.is_some() {
        put(connection, &subject, None)?;
    }
    Ok(device)
}

impl Registry {
    /// In order of name.
    pub fn expected_devices(&self) -> Result<Vec<ExpectedDevice>> {
        let select =
            "SELECT device FROM expected WHERE device NOT NULL ORDER BY device ->> 'name' COLLATE NOCASE";
        let mut select = self.connection.prepare(select)?;
        Ok(select.query_map([], |row| row.get(0).map(|Json(device)| device))?.collect::<Result<_, _>>()?)
    }
}
