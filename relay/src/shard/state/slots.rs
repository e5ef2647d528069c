//! Keeping displays' slots: taking new versions, and delivering again what a display may lack.
//!
//! A slot and the message that is made of it go into one commit. Until that is over, nothing else is decided
//! about the channel's slots, so each decision can rest on what the store says.

use beckon_proto::api::{Refusal, RefusedItem, SlotHolder, SlotUpdate, Tag};
use beckon_proto::link::Downstream;
use beckon_proto::standing::{AgentReport, MAX_KNOWN_SLOTS};
use beckon_proto::{Channel, Envelope, MessageId, Now, Timestamp, Ttl};
use rusqlite::Result;

use super::shard::{Shard, survive};
use crate::delivery::SessionId;
use crate::delivery::relay_faults::{SLOTS_NOT_STORED, UNREADABLE};
use crate::shard::bursts::BurstKind;
use crate::shard::responder::Responder;
use crate::store::{Decision, SlotWrite, StoredSlot};

/// For all the displays that share a channel. Each decision about a channel reads them all.
const MAX_CHANNEL_SLOTS: usize = 1024;

/// A channel's slots, during one request.
#[derive(Default)]
struct ChannelState {
    stored: Vec<StoredSlot>,
    /// The display of each slot that the request has added, and that the store lacks.
    added: Vec<Tag>,
}

impl Shard {
    pub(in crate::shard) fn set_slots(
        &mut self,
        updates: Vec<SlotUpdate>,
        responder: Responder<Vec<RefusedItem>>,
        now: Now,
    ) -> Result<()> {
        if updates.iter().any(|update| self.changing_slots.contains(&update.holder.channel)) {
            self.deferred.push(Box::new(|shard, now| shard.set_slots(updates, responder, now)));
            return Ok(());
        }
        if let Err(refusal) = self.check_room_for_slots(&updates)? {
            responder.respond(Err(refusal));
            return Ok(());
        }
        let mut channels = match Self::or_refuse(self.read_channels(&updates))? {
            Ok(channels) => channels,
            Err(refusal) => {
                responder.respond(Err(refusal));
                return Ok(());
            }
        };
        let mut refused = Vec::new();
        let mut seen = foldhash::HashSet::default();
        for (index, update) in updates.into_iter().enumerate() {
            let SlotHolder { channel, display } = update.holder.clone();
            let is_first = seen.insert((channel.clone(), display, update.slot.clone()));
            let taken = if is_first {
                self.set_slot(update, channels.entry(channel).or_default(), now)
            } else {
                Err(Refusal::invalid("it repeats a slot"))
            };
            if let Err(Refusal { kind, reason }) = taken {
                refused.push(RefusedItem { index, kind, reason });
            }
        }
        // Even with nothing to write, a commit shows that this relay still has the shard.
        self.write(responder, move |_| Ok(Ok(refused.clone())))
    }

    fn read_channels(&self, updates: &[SlotUpdate]) -> Result<foldhash::HashMap<Channel, ChannelState>> {
        self.reader().in_snapshot(|reader| {
            let mut channels = foldhash::HashMap::default();
            for channel in updates.iter().map(|update| &update.holder.channel) {
                if !channels.contains_key(channel) {
                    let state = ChannelState { stored: reader.slots(channel)?, added: Vec::new() };
                    channels.insert(channel.clone(), state);
                }
            }
            Ok(channels)
        })
    }

    fn check_room_for_slots(&self, updates: &[SlotUpdate]) -> Decision {
        if self.core.is_stalled() {
            return Ok(Err(Self::unwritable(self.failure().unwrap_or_default())));
        }
        let most = self.config.limits.max_bytes;
        let is_full = Self::or_refuse(self.reader().slot_bytes())?.map(|bytes| bytes.cast_unsigned() >= most);
        Ok(match is_full {
            Ok(true) if updates.iter().any(|update| !update.is_empty) => Err(Refusal::unavailable(
                format_args!("the relay holds {most} bytes of standing instructions"),
            )),
            other => other.map(drop),
        })
    }

    fn set_slot(
        &mut self,
        mut update: SlotUpdate,
        state: &mut ChannelState,
        now: Now,
    ) -> Result<(), Refusal> {
        let ChannelState { stored, added } = state;
        let SlotHolder { channel, display } = update.holder.clone();
        if update
            .envelope
            .as_ref()
            .is_some_and(|envelope| envelope.channel != channel || envelope.id.is_some())
        {
            return Err(Refusal::invalid("its envelope has an id, or another channel"));
        }
        let channel_slots = stored.len() + added.len();
        let stored: Vec<_> = stored.iter().filter(|stored| stored.display == display).collect();
        let earlier = stored.iter().find(|stored| stored.slot == update.slot);
        if earlier
            .is_some_and(|earlier| (earlier.version, earlier.expires) >= (update.version, update.expires))
        {
            return Ok(());
        }
        if earlier.is_none() && channel_slots >= MAX_CHANNEL_SLOTS {
            return Err(Refusal::invalid(format_args!("the channel has {MAX_CHANNEL_SLOTS} slots")));
        }
        let display_slots = stored.len() + added.iter().filter(|&&other| other == display).count();
        // Each slot beyond the limit takes the place of the next of the empty ones.
        let beyond = display_slots.checked_sub(MAX_KNOWN_SLOTS).filter(|_| earlier.is_none());
        let needs_room = beyond.is_some();
        let mut empty = stored.iter().filter(|stored| stored.is_empty_at(now.wall));
        let oldest_empty = beyond.and_then(|beyond| empty.nth(beyond));
        if needs_room && oldest_empty.is_none() {
            return Err(Refusal::invalid(format_args!("the display has {MAX_KNOWN_SLOTS} slots")));
        }

        let mut write = SlotWrite::set(&update, now.wall);
        if let Some(envelope) = update.envelope.take()
            && let Some(id) = self.add_message(envelope, update.expires, now)?
        {
            write = write.with_message(id);
        }
        if let Some(message) = earlier.and_then(|earlier| earlier.message) {
            self.core.replace(message);
        }
        if let Some(evicted) = oldest_empty {
            self.drop_slot(&update.holder, evicted);
        }
        added.extend(earlier.is_none().then_some(display));
        self.write_slot(channel, write);
        Ok(())
    }

    pub(in crate::shard) fn drop_slots(
        &mut self,
        holders: Vec<SlotHolder>,
        responder: Responder<()>,
    ) -> Result<()> {
        if holders.iter().any(|holder| self.changing_slots.contains(&holder.channel)) {
            self.deferred.push(Box::new(|shard, _| shard.drop_slots(holders, responder)));
            return Ok(());
        }
        for holder in holders {
            let stored = match Self::or_refuse(self.reader().slots(&holder.channel))? {
                Ok(stored) => stored,
                Err(refusal) => {
                    responder.respond(Err(refusal));
                    return Ok(());
                }
            };
            for stored in stored.iter().filter(|stored| stored.display == holder.display) {
                self.drop_slot(&holder, stored);
            }
        }
        self.write(responder, |_| Ok(Ok(())))
    }

    fn drop_slot(&mut self, holder: &SlotHolder, stored: &StoredSlot) {
        if let Some(message) = stored.message {
            self.core.replace(message);
        }
        self.write_slot(holder.channel.clone(), SlotWrite::delete(holder, &stored.slot));
    }

    /// A stock player stores nothing, so each new connection gets every slot again. A cluster brings an old
    /// connection to each new owner of its shard, and then `resumed_since` is when that connection began.
    pub(super) fn greet_stock_player(
        &mut self,
        session: SessionId,
        channel: Channel,
        resumed_since: Option<Timestamp>,
        now: Now,
    ) -> Result<()> {
        if self.changing_slots.contains(&channel) {
            self.deferred.push(Box::new(move |shard, now| {
                shard.greet_stock_player(session, channel, resumed_since, now)
            }));
            return Ok(());
        }
        let Some(stored) = self.slots_or_close(session, &channel)? else { return Ok(()) };
        let mut has_offered = false;
        for stored in &stored {
            // An offer that seems to lie in the future was made before the clock went back, and proves nothing.
            let was_given =
                resumed_since.is_some_and(|since| since < stored.offered && stored.offered <= now.wall);
            if was_given {
                continue;
            }
            // The player shows what it was told last, so a later rule's message must not wait ahead of an earlier's.
            if has_offered && let Some(message) = stored.message {
                self.core.withdraw_to_reorder(message);
            }
            has_offered |= self.offer_again(session, &channel, stored, now)?;
        }
        Ok(())
    }

    /// Stores an agent's report, and sends it whatever the report lacks.
    pub(super) fn take_report(
        &mut self,
        session: SessionId,
        number: u64,
        report: Box<AgentReport>,
        now: Now,
    ) -> Result<()> {
        let Some(channel) = self.core.channel_of(session) else { return Ok(()) };
        if self.changing_slots.contains(&channel) || !self.deferred.is_empty() {
            self.deferred.push(Box::new(move |shard, now| shard.take_report(session, number, report, now)));
            return Ok(());
        }
        let Some(stored) = self.slots_or_close(session, &channel)? else { return Ok(()) };
        let has_slots = !stored.is_empty();
        let mut outdated = Vec::new();
        for stored in stored {
            let reported = report.slot(&stored.slot).map(|reported| reported.version);
            if reported.is_some_and(|version| version >= stored.version)
                || (reported.is_none() && stored.is_empty_at(now.wall))
            {
                continue;
            }
            // Once for each connection, or an agent that cannot take it would be sent it without end.
            if !stored.message.is_some_and(|message| self.core.was_added_during(message, session)) {
                self.offer_again(session, &channel, &stored, now)?;
            }
            outdated.push(stored.slot);
        }
        let (unheeded, _) = Responder::new();
        self.write(unheeded, move |control| control.set_report(&channel, &report).map(Ok))?;
        self.gathering.frames.push((session, Downstream::Reported { number, outdated, has_slots }));
        Ok(())
    }

    fn slots_or_close(&mut self, session: SessionId, channel: &Channel) -> Result<Option<Vec<StoredSlot>>> {
        let stored = survive(self.reader().slots(channel))?.ok();
        if stored.is_none() {
            self.close(session, UNREADABLE);
        }
        Ok(stored)
    }

    /// Returns whether it made a new message.
    fn offer_again(
        &mut self,
        session: SessionId,
        channel: &Channel,
        stored: &StoredSlot,
        now: Now,
    ) -> Result<bool> {
        if stored.message.is_some_and(|message| self.core.is_delivering(message)) {
            return Ok(false);
        }
        let Ok(envelope) = survive(self.reader().slot_envelope(channel, stored))? else {
            self.close(session, UNREADABLE);
            return Ok(false);
        };
        let Some(envelope) = envelope else { return Ok(false) };
        // If it cannot be stored, the display's next connection is the next try.
        if self.core.is_stalled() {
            self.close(session, SLOTS_NOT_STORED);
            return Ok(false);
        }
        match self.add_message(envelope, stored.expires, now) {
            Ok(Some(id)) => {
                if let Some(earlier) = stored.message {
                    self.core.give_up(earlier);
                }
                self.write_slot(channel.clone(), SlotWrite::offer(channel, stored, id, now.wall));
                self.gathering.close_on_failure.push((session, SLOTS_NOT_STORED));
                return Ok(true);
            }
            Ok(None) => {}
            Err(_) => self.close(session, SLOTS_NOT_STORED),
        }
        Ok(false)
    }

    /// Nothing, if its time is over.
    fn add_message(
        &mut self,
        mut envelope: Envelope,
        expires: Option<Timestamp>,
        now: Now,
    ) -> Result<Option<MessageId>, Refusal> {
        let expires = expires.filter(|_| !envelope.channel.is_agent());
        let time_left = expires.map_or(Ttl::MAX.duration(), |expires| expires.since(now.wall));
        let Ok(ttl) = time_left.min(Ttl::MAX.duration()).as_secs().try_into() else { return Ok(None) };
        envelope.ttl = ttl;
        envelope.harmless = true;
        if envelope.send.is_none() {
            envelope.send = Some(self.bursts.join(&BurstKind::of_slot(&envelope), now.uptime));
        }
        self.core.add(envelope, rand::random(), now).map(Some)
    }

    fn write_slot(&mut self, channel: Channel, write: SlotWrite) {
        self.changing_slots.insert(channel);
        self.gathering.slot_writes.push(write);
    }
}
