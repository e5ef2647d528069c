//! What a device does about each event of its link.

use beckon_link::LinkEvent;
use beckon_proto::Now;
use beckon_proto::link::Upstream;

use super::reporter::Reporter;
use super::{AgentEvent, Device, Output};
use crate::state::Component;

impl Device {
    pub(super) fn on_link_event(&mut self, event: LinkEvent, now: Now) -> rusqlite::Result<()> {
        self.needs_advance = true;
        self.has_caught_up |= self.ends_catching_up(&event);
        match event {
            LinkEvent::Online { receipts } => self.on_online(receipts, now)?,
            LinkEvent::Offline(error) => {
                self.emit(AgentEvent::offline(error.clone()));
                self.store.set_last_error(Component::Link, Some(&error))?;
            }
            LinkEvent::Heartbeat => self.on_heartbeat(now)?,
            LinkEvent::Succession(succession) => self.follow(succession, now)?,
            LinkEvent::Rekey(order) => self.rekey(&order)?,
            LinkEvent::DuplicateIdentity => self.outputs.push_back(Output::DuplicateIdentity),
            LinkEvent::Delivery { id, body } => self.on_delivery(id, &body, now)?,
            LinkEvent::Stored(id) => {
                self.reporter.confirm(id, &self.store)?;
                self.uploads.forget(id);
            }
            LinkEvent::FileStored { id, bytes } => self.uploads.note_stored(id, bytes),
            LinkEvent::FileRefused { id, reason } => self.uploads.note_refused(id, reason),
            LinkEvent::Reported { number, outdated, has_slots } => {
                if has_slots {
                    self.pass_trial();
                }
                self.reporter.confirm_report(number);
                self.slots.hear_from_relay(&outdated, now);
            }
            LinkEvent::Withdraw(ids) => self.on_withdraw(ids)?,
            LinkEvent::Missed(at) => {
                if self.store.note_missed(at)? {
                    self.scheduler.collect_soon(now);
                    self.emit(AgentEvent::Missed);
                }
            }
            LinkEvent::Refused { .. } => self.join_was_refused = true,
            LinkEvent::ClockMeasured => self.save_clock_offset(now)?,
            LinkEvent::Joined { .. } => {}
        }
        Ok(())
    }

    /// Whether the relay has now had its chance to withdraw what the ledger holds.
    fn ends_catching_up(&self, event: &LinkEvent) -> bool {
        match event {
            // A stock XMR withdraws nothing.
            LinkEvent::Online { receipts } => !receipts,
            LinkEvent::Offline(_) => self.link.has_been_online(),
            LinkEvent::Withdraw(_) | LinkEvent::Delivery { .. } | LinkEvent::Heartbeat => true,
            _ => false,
        }
    }

    fn on_online(&mut self, receipts: bool, now: Now) -> rusqlite::Result<()> {
        self.reporter = Reporter::default();
        self.uploads.retry();
        self.emit(AgentEvent::Online { receipts });
        self.repeat_join()?;
        self.check_clock(now)
    }

    fn on_heartbeat(&mut self, now: Now) -> rusqlite::Result<()> {
        // A relay that could not store a result has not said so.
        self.reporter.retry_unconfirmed();
        self.uploads.retry();
        if self.link.has_fault() {
            self.store.probe()?;
            self.link.set_fault(None, now);
        }
        if self.join_was_refused {
            self.repeat_join()?;
        }
        self.check_clock(now)
    }

    fn repeat_join(&mut self) -> rusqlite::Result<()> {
        self.join_was_refused = false;
        if let Some(join) = self.store.open_join()?
            && self.link.takes_results()
        {
            self.link.send(Upstream::Join(Box::new(join)));
        }
        Ok(())
    }
}
