//! A message that a search has found. A search may find millions, so nothing is looked up until it is asked for.

use beckon_proto::admin::{LinkState, MessageDetail};
use beckon_proto::api::MessageStatus;
use beckon_proto::{State, Timestamp};
use rusqlite::Result;

use super::aftermath::Aftermath;
use super::sends;
use crate::delivery::Position;
use crate::store::reader::Reader;
use crate::store::rows::PackedMessage;

#[derive(Clone, Copy)]
pub struct FoundMessage<'a> {
    pub(super) reader: Reader<'a>,
    pub(super) message: &'a PackedMessage<'a>,
    pub position: Position,
}

impl<'a> FoundMessage<'a> {
    pub fn channel(self) -> &'a str {
        self.message.channel
    }

    pub fn state(self) -> State {
        self.message.state()
    }

    pub fn accepted(self) -> Timestamp {
        self.message.accepted()
    }

    pub fn updated(self) -> Timestamp {
        self.message.updated()
    }

    /// Nothing, if the message cannot have run.
    pub fn link(self) -> Result<Option<LinkState>> {
        Ok(self.aftermath()?.map(|found| LinkState::of(found.dropped_off, found.came_back)))
    }

    fn aftermath(self) -> Result<Option<Aftermath>> {
        if !self.message.state().may_have_run() {
            return Ok(None);
        }
        let channel = self.message.channel()?;
        let send = self.message.send(self.position);
        let act_at = if channel.is_agent() { sends::act_time(self.reader.0, send)? } else { None };
        self.reader.aftermath(&channel, &self.message.status(self.position)?, act_at).map(Some)
    }

    pub fn describe(self) -> Result<MessageDetail> {
        let (send, label) = sends::identify(self.reader.0, self.message.send(self.position))?;
        let status = self.message.status(self.position)?;
        let Aftermath { dropped_off, came_back } = self.aftermath()?.unwrap_or_default();
        Ok(MessageDetail {
            name: self.reader.name_of(self.channel())?,
            send,
            guessed: label.is_none(),
            label: label.unwrap_or_else(|| status.qos.suggested_action().into()),
            dropped_off,
            came_back,
            status: MessageStatus { channel: Some(self.message.channel()?), ..status },
        })
    }
}
