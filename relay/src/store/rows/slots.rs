//! What a slot holds, as the column `slots.record` packs it.

use beckon_proto::api::SlotUpdate;
use beckon_proto::{Body, Channel, Envelope, Timestamp, Ttl};
use rusqlite::Result;
use serde::{Deserialize, Serialize};

use super::codes::TransportCode;
use crate::store::format::damage;

/// The order of the fields is part of the format.
#[derive(Serialize, Deserialize)]
pub struct SlotRecord<'a> {
    pub version: [i64; 4],
    pub is_empty: bool,
    expires_ms: Option<i64>,
    #[serde(borrow)]
    envelope: Option<PackedEnvelope<'a>>,
}

#[derive(Serialize, Deserialize)]
struct PackedEnvelope<'a> {
    transport: TransportCode,
    qos: u8,
    label: Option<&'a str>,
    key: &'a str,
    message: &'a str,
}

impl<'a> SlotRecord<'a> {
    pub fn new(update: &'a SlotUpdate) -> Self {
        let envelope = update.envelope.as_ref().map(|envelope| PackedEnvelope {
            transport: envelope.transport.into(),
            qos: envelope.qos.level(),
            label: envelope.label.as_ref().map(|label| label.as_str()),
            key: &envelope.body.key,
            message: &envelope.body.message,
        });
        let expires_ms = update.expires.map(|expires| expires.0);
        Self { version: update.version.into(), is_empty: update.is_empty, expires_ms, envelope }
    }

    pub fn expires(&self) -> Option<Timestamp> {
        self.expires_ms.map(Timestamp)
    }

    /// For delivering it again, as part of no send.
    pub fn envelope(&self, channel: &Channel) -> Result<Option<Envelope>> {
        let Some(packed) = &self.envelope else { return Ok(None) };
        Ok(Some(Envelope {
            channel: channel.clone(),
            body: Body { key: packed.key.into(), message: packed.message.into() },
            qos: i64::from(packed.qos).try_into().map_err(damage)?,
            transport: packed.transport.into(),
            id: None,
            ttl: Ttl::MAX,
            harmless: true,
            send: None,
            label: packed.label.map(str::parse).transpose().map_err(damage)?,
            act_at: None,
        }))
    }
}
