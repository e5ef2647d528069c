//! Displays' slots, as a CMS fills them and as the relay holds them.

use serde::{Deserialize, Serialize};

use super::tag::Tag;
use crate::standing::{AgentReport, Slot, SlotVersion};
use crate::{Channel, Envelope, State, Timestamp};

/// Whose slots they are. Old stock players share a channel, so `display` tells them apart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotHolder {
    pub channel: Channel,
    pub display: Tag,
}

/// The relay takes it unless it holds a later version, or the same one for as long.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotUpdate {
    #[serde(flatten)]
    pub holder: SlotHolder,
    pub slot: Slot,
    pub version: SlotVersion,
    /// Whether it leaves the slot with nothing in it.
    pub is_empty: bool,
    /// Absent where the display need not be told. Its channel is the holder's, and it has no id.
    pub envelope: Option<Envelope>,
    /// From then on the slot is empty. An agent is still given the envelope, so that it drops what it held before.
    pub expires: Option<Timestamp>,
}

/// All that the relay holds for one channel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChannelSlots {
    pub held: Vec<HeldSlot>,
    /// What its agent last said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<AgentReport>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldSlot {
    pub display: Tag,
    pub slot: Slot,
    pub version: SlotVersion,
    pub is_empty: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// Its latest message, unless an agent's report tells more, or the history no longer has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<SlotMessage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotMessage {
    pub state: State,
    #[serde(rename = "final")]
    pub is_final: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}
