//! What a relay has seen of a display.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::health::Health;
use crate::keys::VerifyingKey;
use crate::{Code, Timestamp, Transport};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Presence {
    /// What a `beckon` home calls it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The release that its agent last said it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    pub online: bool,
    /// When it came online, or went offline.
    pub since: Timestamp,
    pub last_seen: Timestamp,
    pub transport: Transport,
    #[cfg_attr(feature = "schema", schema(value_type = String))]
    pub address: SocketAddr,
    pub agent: Option<AgentFacts>,
    /// Why the last connection ended.
    pub last_end: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct AgentFacts {
    pub version: Code,
    /// How far the agent's clock is ahead of the relay's.
    pub skew_ms: i64,
    /// The version of the manifest that it has collected.
    pub content_version: Option<u64>,
    /// The CMS key that it believed when it connected.
    pub cms_key: Option<VerifyingKey>,
    /// Why it cannot take messages, in its own words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// As of its last heartbeat.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schema(value_type = Option<Health>))]
    pub health: Option<Box<Health>>,
    /// Whether it drops a cancelled instruction that it holds.
    #[serde(default)]
    pub can_withdraw: bool,
    /// Only between the parts of a relay: a reply never has it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[cfg_attr(feature = "schema", schema(ignore))]
    pub was_displaced: bool,
}

impl AgentFacts {
    /// All that is wrong with the device, in words.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::from_iter(self.fault.clone());
        if let Some(health) = &self.health {
            problems.extend(health.disk_problem());
            problems.extend(health.faults.iter().cloned());
        }
        problems
    }
}
