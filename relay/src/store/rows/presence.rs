//! A display's presence: as JSON in the column `displays.presence`, and packed in a cluster's log.

use std::net::SocketAddr;

use beckon_proto::api::{AgentFacts, Presence};
use beckon_proto::keys::VerifyingKey;
use beckon_proto::{Code, Timestamp};
use serde::{Deserialize, Serialize};

use super::codes::TransportCode;

/// SQL reads `online`, `since` and `address` by name.
#[derive(Serialize, Deserialize)]
pub struct PresenceRecord {
    online: bool,
    since: i64,
    last_seen: i64,
    transport: TransportCode,
    address: SocketAddr,
    agent: Option<AgentRecord>,
    last_end: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct AgentRecord {
    version: Code,
    skew_ms: i64,
    content_version: Option<u64>,
    cms_key: Option<VerifyingKey>,
    fault: Option<String>,
    /// Format 1 does not have it.
    #[serde(default)]
    can_withdraw: bool,
    /// As JSON, which may grow.
    #[serde(default)]
    health: Option<String>,
}

impl From<&Presence> for PresenceRecord {
    fn from(presence: &Presence) -> Self {
        let agent = presence.agent.as_ref().map(|agent| AgentRecord {
            version: agent.version.clone(),
            skew_ms: agent.skew_ms,
            content_version: agent.content_version,
            cms_key: agent.cms_key,
            fault: agent.fault.clone(),
            can_withdraw: agent.can_withdraw,
            health: agent.health.as_ref().map(beckon_proto::to_json),
        });
        Self {
            online: presence.online,
            since: presence.since.0,
            last_seen: presence.last_seen.0,
            transport: presence.transport.into(),
            address: presence.address,
            agent,
            last_end: presence.last_end.clone(),
        }
    }
}

impl From<PresenceRecord> for Presence {
    fn from(record: PresenceRecord) -> Self {
        let agent = record.agent.map(|agent| AgentFacts {
            version: agent.version,
            skew_ms: agent.skew_ms,
            content_version: agent.content_version,
            cms_key: agent.cms_key,
            fault: agent.fault,
            can_withdraw: agent.can_withdraw,
            health: agent.health.and_then(|json| serde_json::from_str(&json).ok()),
            was_displaced: false,
        });
        Self {
            name: None,
            release: None,
            online: record.online,
            since: Timestamp(record.since),
            last_seen: Timestamp(record.last_seen),
            transport: record.transport.into(),
            address: record.address,
            agent,
            last_end: record.last_end,
        }
    }
}
