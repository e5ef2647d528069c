//! Noticing that the relay has gone back in time, and telling it again what it has lost.
//!
//! With each change, and before each submission that must not be repeated, a home rewrites one record of
//! its own: its mark. The record's serial only rises, so a relay that shows a lower one has lost something.

use std::time::Duration;

use anyhow::{Context, Result};
use beckon_proto::api::{FleetRequest, InviteTerms, SharedRecord, Tag};
use beckon_proto::keys::SealingKey;
use beckon_proto::rotation::RekeyOrder;
use beckon_sys::wall_clock;

use crate::home::Home;
use crate::print::note;
use crate::registry::{Display, RecoveryState};

impl Home {
    /// The book that holds this home's mark, and the mark's serial as last seen.
    fn watermark(&self) -> Result<(Tag, i64)> {
        let RecoveryState { home_id, watermark, .. } = self.registry.recovery()?;
        Ok((Tag(self.cms.lasting(&[b"mark", &home_id])), watermark))
    }

    pub fn check_watermark(&mut self) -> Result<()> {
        let (book, watermark) = self.watermark()?;
        if !self.has_checked_watermark
            && watermark > 0
            && self.relay.shared(book, watermark)?.latest < watermark
            && self.registry.note_lost_watermark(watermark)?
        {
            note(
                "the relay has lost some of its records, as after a restore; it will be told again what this home knows",
            );
        }
        self.has_checked_watermark = true;
        Ok(())
    }

    pub fn advance_watermark(&mut self) -> Result<()> {
        // A new mark would hide the loss of the last.
        self.check_watermark()?;
        let (book, watermark) = self.watermark()?;
        let records = vec![SharedRecord { key: book, sealed: String::new() }];
        self.relay.tell(FleetRequest::Share {
            fleet: self.cms.fleet(),
            book,
            records,
            labels: Vec::new(),
        })?;
        self.registry.raise_watermark(self.relay.shared(book, watermark)?.latest)
    }

    /// What agents need from the relay, apart from messages. Each step changes nothing if the relay has it.
    pub fn resync(&mut self) -> Result<()> {
        if !self.cms.chain.is_empty() {
            self.relay.tell(FleetRequest::Succeed { chain: self.cms.chain.clone() })?;
        }
        for invite in self.registry.invites()? {
            let (key, time_left) = (invite.key, invite.expires.since(wall_clock()));
            if time_left < Duration::from_secs(1) {
                continue;
            } else if invite.can_be_used() {
                let valid_seconds = time_left.as_secs().try_into()?;
                self.relay.invite(InviteTerms {
                    key,
                    fleet: self.cms.fleet(),
                    uses: invite.uses_left,
                    valid_seconds,
                })?;
            } else {
                self.relay.tell(FleetRequest::Revoke { key })?;
            }
        }
        self.order_new_keys(&self.registry.rekeying()?)?;
        self.registry.finish_resync()
    }

    pub fn order_new_keys(&mut self, agents: &[Display]) -> Result<()> {
        let order = |agent: &Display| {
            let key = SealingKey::from_der(&agent.public_key).with_context(|| agent.name.to_string())?;
            Ok(RekeyOrder::sign(&self.cms.key, agent.channel.clone(), key.fingerprint()))
        };
        let orders = agents.iter().map(order).collect::<Result<Vec<_>>>()?;
        Ok(self.relay.rekey(&orders)?)
    }
}
