//! How each webhook stands.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Timestamp;

#[derive(Serialize, ToSchema)]
#[schema(as = Webhook)]
pub struct WebhookStatus {
    /// The rest of its URL may be a secret.
    pub host: String,
    #[serde(rename = "where")]
    pub selector: Option<String>,
    /// How many displays its selector matches.
    pub displays: Option<usize>,
    #[serde(flatten)]
    pub backlog: WebhookBacklog,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct WebhookBacklog {
    pub waiting: u32,
    /// When the oldest of those was made.
    pub waiting_since: Option<Timestamp>,
    /// Messages that the receiver refused as invalid.
    pub set_aside: u32,
    /// Messages that were ever given up to keep the backlog within its limits.
    pub dropped: u32,
    pub last_delivered: Option<Timestamp>,
    /// Why the last try failed, if it did.
    pub error: Option<String>,
}
