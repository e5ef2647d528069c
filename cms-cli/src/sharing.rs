//! Keeps the fleet's homes alike, through records that the relay holds and can neither read nor forge.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use beckon_proto::api::{FleetRequest, HistoryQuery, Label, MAX_PAGE, SharedRecord, Tag};
use beckon_proto::{Channel, State, to_json};
use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};

use crate::client::RelayError;
use crate::home::Home;
use crate::print::note;
use crate::registry::{Cms, RecordContent, RecoveryState, SyncRecord};

/// Records in one request, well inside its limit.
const BATCH: u32 = 250;
const SUPERSEDED: &str = "another home has replaced the fleet's key, or this one was restored from before \
    `beckon key rotate`. Restore a newer backup; or run `beckon key export` in a home that has the key, and \
    `beckon init --secret-file FILE` here; or, if `beckon key rotate` was interrupted here, run it again";

impl Cms {
    pub fn book(&self) -> Tag {
        Tag(self.current(&[b"book"]))
    }

    fn cipher(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new(&self.current::<32>(&[b"records"]).into())
    }

    fn seal_record(&self, record: &SyncRecord) -> Result<SharedRecord> {
        let nonce: [u8; 24] = rand::random();
        let sealed = self
            .cipher()
            .encrypt(&nonce.into(), to_json(record).as_bytes())
            .ok()
            .context("a record is too large")?;
        Ok(SharedRecord {
            key: Tag(self.current(&[b"record", &record.subject])),
            sealed: BASE64_STANDARD.encode([&nonce[..], &sealed].concat()),
        })
    }

    fn open_record(&self, shared: &SharedRecord) -> Option<SyncRecord> {
        let bytes = BASE64_STANDARD.decode(&shared.sealed).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk::<24>()?;
        serde_json::from_slice(&self.cipher().decrypt(&(*nonce).into(), sealed).ok()?).ok()
    }
}

impl Home {
    /// Learns what other homes and displays have done. The fleet can be read without the relay, so failing to reach it is only noted.
    pub fn catch_up(&mut self) -> Result<()> {
        let caught_up =
            self.pull().and_then(|()| self.pick_up_newcomers()).and_then(|()| self.pick_up_new_keys());
        if caught_up.as_ref().is_err_and(|error| error.is::<RelayError>()) && !self.may_be_behind()? {
            self.is_cut_off = true;
            return Ok(());
        }
        if self.tolerate(caught_up, "the fleet may have changed lately")? { self.share() } else { Ok(()) }
    }

    /// Whether anyone else could have changed the fleet.
    fn may_be_behind(&self) -> Result<bool> {
        Ok(self.cms.is_shared
            || self.registry.recovery()?.must_resync
            || !self.registry.open_invites()?.is_empty()
            || !self.registry.rekeying()?.is_empty())
    }

    /// Tells the relay what has changed here or, if it is out of reach, leaves that for the next command.
    pub fn share(&mut self) -> Result<()> {
        if self.is_cut_off {
            return Ok(());
        }
        match self.push() {
            // With one home, nobody is waiting for it.
            Err(error) if error.is::<RelayError>() && !self.cms.is_shared => Ok(()),
            pushed => self.tolerate(pushed, "the fleet's other homes have not been told").map(drop),
        }
    }

    /// Returns whether the relay could be used.
    fn tolerate(&mut self, result: Result<()>, consequence: &str) -> Result<bool> {
        match result.as_ref().err().and_then(|error| error.downcast_ref()) {
            Some(RelayError::StockXmr) => {}
            Some(error) => note(format_args!("{consequence}: {error}")),
            None => return result.map(|()| true),
        }
        self.is_cut_off = true;
        Ok(false)
    }

    pub fn pull(&mut self) -> Result<()> {
        self.check_watermark()?;
        let RecoveryState { must_resync, restored, .. } = self.registry.recovery()?;
        // Nobody else writes to a lone home's book. A backup may be from before the home was shared.
        if !self.cms.is_shared && self.cms.chain.is_empty() && !must_resync && restored.is_none() {
            return Ok(());
        }
        let (mut after, known_born) = self.registry.bookmark()?;
        let mut page = self.relay.shared(self.cms.book(), after)?;
        let (born, was_lost) = (
            page.born,
            must_resync || page.born == 0 || page.latest < after || ![0, page.born].contains(&known_born),
        );
        if was_lost && after > 0 {
            (after, page) = (0, self.relay.shared(self.cms.book(), 0)?);
        }
        while page.through > after {
            let records: Vec<_> =
                page.records.iter().filter_map(|record| self.cms.open_record(record)).collect();
            ensure!(
                !records.iter().any(|record| matches!(record.content, RecordContent::Superseded)),
                SUPERSEDED
            );
            after = page.through;
            self.registry.take_shared(records, after, if was_lost { known_born } else { born })?;
            if after < page.latest {
                page = self.relay.shared(self.cms.book(), after)?;
            }
        }
        if was_lost {
            self.registry.share_everything_again(born)?;
            self.resync()?;
        }
        Ok(())
    }

    pub fn push(&mut self) -> Result<()> {
        loop {
            let unshared = self.registry.unshared(BATCH)?;
            if unshared.is_empty() {
                return Ok(());
            }
            let mut labels: Vec<_> =
                unshared.iter().filter_map(|unshared| label(&unshared.record.content)).collect();
            // A channel that one display has left may still be another's.
            let mut gone = Vec::new();
            for label in labels.iter_mut().filter(|label| label.name.is_none()) {
                label.name = self.registry.name_on(&label.channel)?;
                gone.push(label.channel.clone());
            }
            self.withdraw_messages_to(gone)?;
            let records = unshared
                .iter()
                .map(|unshared| self.cms.seal_record(&unshared.record))
                .collect::<Result<_>>()?;
            self.relay.tell(FleetRequest::Share {
                fleet: self.cms.fleet(),
                book: self.cms.book(),
                records,
                labels,
            })?;
            self.advance_watermark()?;
            self.registry.mark_shared(&unshared)?;
        }
    }

    /// A stock player's channel may also have messages from its Xibo CMS, and those stay.
    fn withdraw_messages_to(&mut self, channels: Vec<Channel>) -> Result<()> {
        let mut query = HistoryQuery {
            channels,
            states: vec![State::Queued, State::Sent, State::Received],
            since: None,
            until: None,
            before: None,
            limit: MAX_PAGE,
        };
        while let waiting @ [.., last] = &self.relay.history(query.clone())?[..] {
            let mut ids = Vec::new();
            for message in waiting.iter().filter(|message| !message.is_final) {
                if message.channel.as_ref().is_some_and(Channel::is_agent)
                    || self.registry.is_for_removed_display(message.id)?
                {
                    ids.push(message.id);
                }
            }
            self.relay.cancel(&ids)?;
            query.before = Some(last.position);
        }
        Ok(())
    }

    /// Tells any home that still has the `old` key why it hears no more.
    pub fn close_book(&mut self, old: &Cms) -> Result<()> {
        let records = vec![old.seal_record(&SyncRecord {
            subject: Vec::new(),
            revision: 0,
            content: RecordContent::Superseded,
        })?];
        Ok(self.relay.tell(FleetRequest::Share {
            fleet: old.fleet(),
            book: old.book(),
            records,
            labels: Vec::new(),
        })?)
    }

    fn pick_up_new_keys(&mut self) -> Result<()> {
        let channels: Vec<_> = self.registry.rekeying()?.into_iter().map(|display| display.channel).collect();
        let answers = self.relay.rekeyed(&channels)?;
        if answers.is_empty() { Ok(()) } else { self.registry.take_new_keys(&answers) }
    }
}

fn label(content: &RecordContent) -> Option<Label> {
    match content {
        RecordContent::Display { entry, .. } => {
            Some(Label { channel: entry.channel.clone(), name: Some(entry.name.clone()) })
        }
        RecordContent::Removed(channel) => Some(Label { channel: channel.clone(), name: None }),
        RecordContent::Invite(_) | RecordContent::Superseded => None,
    }
}
