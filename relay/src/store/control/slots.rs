//! What each display's slots hold, and what its agent last said of itself.

use beckon_proto::api::{SlotHolder, SlotUpdate, Tag};
use beckon_proto::standing::{AgentReport, Slot, SlotVersion};
use beckon_proto::{Channel, Envelope, MessageId, Timestamp, to_json};
use beckon_sys::store::{Json, Parsed};
use rusqlite::{OptionalExtension, Result, Row, params};

use super::change::ControlChange;
use super::transaction::Control;
use crate::store::format::{pack, unpack};
use crate::store::reader::Reader;
use crate::store::rows::{SlotRecord, Totals};

/// One slot of one display on a channel.
pub struct StoredSlot {
    pub display: Tag,
    pub slot: Slot,
    pub version: SlotVersion,
    pub is_empty: bool,
    pub expires: Option<Timestamp>,
    /// The latest that was made of its envelope, and when.
    pub message: Option<MessageId>,
    pub offered: Timestamp,
}

impl StoredSlot {
    pub fn is_empty_at(&self, now: Timestamp) -> bool {
        self.is_empty || self.expires.is_some_and(|expires| expires <= now)
    }
}

/// A change to one display's slots, which has been decided already.
pub struct SlotWrite(ControlChange);

impl SlotWrite {
    /// Its message is not known yet: see [`Self::with_message`].
    pub fn set(update: &SlotUpdate, at: Timestamp) -> Self {
        let body_bytes = update.envelope.as_ref().map_or(0, |envelope| envelope.body.size());
        Self(ControlChange::SetSlot {
            channel: update.holder.channel.as_str().into(),
            display: update.holder.display.0,
            slot: update.slot.as_str().into(),
            record: pack(&SlotRecord::new(update), body_bytes + 128),
            message: None,
            at: at.0,
        })
    }

    pub fn with_message(mut self, id: MessageId) -> Self {
        if let ControlChange::SetSlot { message, .. } = &mut self.0 {
            *message = Some(id.0);
        }
        self
    }

    pub fn offer(channel: &Channel, stored: &StoredSlot, message: MessageId, at: Timestamp) -> Self {
        Self(ControlChange::OfferSlot {
            channel: channel.as_str().into(),
            display: stored.display.0,
            slot: stored.slot.as_str().into(),
            message: message.0,
            at: at.0,
        })
    }

    pub fn delete(holder: &SlotHolder, slot: &Slot) -> Self {
        Self(ControlChange::DeleteSlot {
            channel: holder.channel.as_str().into(),
            display: holder.display.0,
            slot: slot.as_str().into(),
        })
    }
}

impl Control<'_> {
    pub fn write_slots(&mut self, writes: Vec<SlotWrite>) -> Result<()> {
        writes.into_iter().try_for_each(|SlotWrite(change)| self.apply(change))
    }

    /// It is kept only for a display that is on record.
    pub fn set_report(&mut self, channel: &Channel, report: &AgentReport) -> Result<()> {
        let report = to_json(report);
        let mut select =
            self.connection.prepare_cached("SELECT 1 FROM displays WHERE channel = ? AND report IS NOT ?")?;
        if select.exists(params![channel.as_str(), report])? {
            self.apply(ControlChange::SetReport { channel: channel.as_str().into(), report })?;
        }
        Ok(())
    }
}

impl Reader<'_> {
    /// In the order in which their rules were made.
    pub fn slots(self, channel: &Channel) -> Result<Vec<StoredSlot>> {
        let read = |row: &Row<'_>| {
            let record: SlotRecord<'_> = unpack(row.get_ref(2)?.as_blob()?)?;
            Ok(StoredSlot {
                display: Tag(row.get(0)?),
                slot: row.get::<_, Parsed<_>>(1)?.0,
                version: record.version.into(),
                is_empty: record.is_empty,
                expires: record.expires(),
                message: row.get::<_, Option<_>>(3)?.map(MessageId),
                offered: Timestamp(row.get(4)?),
            })
        };
        let mut select = self
            .0
            .prepare_cached("SELECT display, slot, record, message, offered FROM slots WHERE channel = ?")?;
        let mut slots: Vec<_> = select.query_map([channel.as_str()], read)?.collect::<Result<_>>()?;
        slots.sort_by_key(|stored| stored.version.rule);
        Ok(slots)
    }

    /// Absent where the display need not be told.
    pub fn slot_envelope(self, channel: &Channel, stored: &StoredSlot) -> Result<Option<Envelope>> {
        let read = |row: &Row<'_>| unpack::<SlotRecord<'_>>(row.get_ref(0)?.as_blob()?)?.envelope(channel);
        let mut select = self
            .0
            .prepare_cached("SELECT record FROM slots WHERE channel = ? AND display = ? AND slot = ?")?;
        select.query_row(params![channel.as_str(), stored.display.0, stored.slot.as_str()], read)
    }

    /// About how much disk all slots take.
    pub fn slot_bytes(self) -> Result<i64> {
        Ok(Totals::read(self.0)?.slot_bytes)
    }

    pub fn report(self, channel: &Channel) -> Result<Option<AgentReport>> {
        let mut select =
            self.0.prepare_cached("SELECT report FROM displays WHERE channel = ? AND report NOT NULL")?;
        select.query_row([channel.as_str()], |row| Ok(row.get::<_, Json<_>>(0)?.0)).optional()
    }
}
