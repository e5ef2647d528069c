//! Displays, and their connections.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::Presence;
use crate::{Channel, Timestamp};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Display)]
pub struct DisplaySummary {
    pub channel: Channel,
    pub name: Option<String>,
    /// As a `beckon` home last told the relay.
    pub groups: Vec<String>,
    /// Absent if it has never connected.
    pub presence: Option<Presence>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Timeline {
    #[serde(flatten)]
    pub display: DisplaySummary,
    /// Its last connections that have ended, newest first.
    pub departures: Vec<PastConnection>,
}

/// A connection that has ended.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Departure)]
pub struct PastConnection {
    pub since: Timestamp,
    pub until: Timestamp,
    #[schema(value_type = String)]
    pub address: SocketAddr,
    pub reason: String,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Group)]
pub struct GroupSummary {
    pub name: String,
    pub online: usize,
    pub offline: usize,
    /// When the longest of its present outages began. Displays that have never connected are left out.
    pub offline_since: Option<Timestamp>,
}

impl GroupSummary {
    /// Takes in more of the same group's displays.
    pub fn add(&mut self, other: &Self) {
        self.online += other.online;
        self.offline += other.offline;
        self.offline_since = [self.offline_since, other.offline_since].into_iter().flatten().min();
    }
}

/// The connected agents that say something is wrong.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Faults {
    /// At most 100, in order of channel.
    pub items: Vec<FaultyDisplay>,
    pub total: usize,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FaultyDisplay {
    pub channel: Channel,
    pub name: Option<String>,
    pub problems: Vec<String>,
}
