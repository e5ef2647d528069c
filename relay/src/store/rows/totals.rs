//! How much the tables hold, as their triggers count it, and the limits that follow from that.

use rusqlite::{Connection, Result};

/// Of displays, of joins, of shared records, of successions and of orders to rekey.
pub const MAX_ROWS: i64 = 2_000_000;

pub struct Totals {
    pub running_time: i64,
    pub history_bytes: i64,
    pub remembered_ids: i64,
    pub key_claims: i64,
    pub displays: i64,
    pub joins: i64,
    pub shared_bytes: i64,
    pub slot_bytes: i64,
    pub next_position: i64,
}

impl Totals {
    pub fn read(connection: &Connection) -> Result<Self> {
        connection.prepare_cached("SELECT * FROM totals")?.query_row([], |row| {
            Ok(Self {
                running_time: row.get("running_time")?,
                history_bytes: row.get("history_bytes")?,
                remembered_ids: row.get("remembered_ids")?,
                key_claims: row.get("key_claims")?,
                displays: row.get("displays")?,
                joins: row.get("joins")?,
                shared_bytes: row.get("shared_bytes")?,
                slot_bytes: row.get("slot_bytes")?,
                next_position: row.get("next_position")?,
            })
        })
    }
}
