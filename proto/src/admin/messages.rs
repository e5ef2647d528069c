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
    /// When the display's connection ended, if that was within ten minutes of getting the message.
    pub dropped_off: Option<Timestamp>,
    /// When it connected again after that.
    pub came_back: Option<Timestamp>,
}

/// What a display's connection did after it got a message.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Link)]
pub enum LinkState {
    Stayed,
    Away,
    Back,
}

impl MessageDetail {
    /// Nothing, if the message cannot have arrived.
    pub fn link(&self) -> Option<LinkState> {
        self.status.state.may_have_arrived().then_some(match (self.dropped_off, self.came_back) {
            (None, _) => LinkState::Stayed,
            (Some(_), None) => LinkState::Away,
            (Some(_), Some(_)) => LinkState::Back,
        })
    }
}
