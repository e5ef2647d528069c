//! Messages, with what their displays did next.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::MessageStatus;
use crate::{SendId, Timestamp};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Message)]
pub struct MessageDetail {
    #[serde(flatten)]
    pub status: MessageStatus,
    /// Its display's.
    pub name: Option<String>,
    pub send: Option<SendId>,
    pub label: String,
    /// Whether the label is only what the `qos` suggests.
    pub guessed: bool,
    /// When the display's connection ended, if that was while the instruction ran or within ten minutes after.
    /// A connection that the relay ended counts only while the display stays away.
    pub dropped_off: Option<Timestamp>,
    /// When it connected again after that. Absent while it is offline, even if it was back for a time.
    pub came_back: Option<Timestamp>,
}

/// What a display's connection did after it got a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Link)]
pub enum LinkState {
    Stayed,
    Away,
    Back,
}

impl LinkState {
    pub fn of(dropped_off: Option<Timestamp>, came_back: Option<Timestamp>) -> Self {
        match (dropped_off, came_back) {
            (None, _) => Self::Stayed,
            (Some(_), None) => Self::Away,
            (Some(_), Some(_)) => Self::Back,
        }
    }
}
