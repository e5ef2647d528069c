//! Every write as a value, so that another journal can be brought to the same state.

use std::borrow::Cow;

use beckon_proto::Timestamp;
use beckon_proto::api::{FleetRequest, InviteTerms};
use beckon_proto::invite::Join;
use beckon_proto::rotation::Rekeyed;
use rusqlite::Result;
use serde::{Deserialize, Serialize};

use super::{Store, runs};
use crate::delivery::Records;

/// As JSON, this is the format of a cluster's log. Forgetting the past is not in it: each copy does its own.
#[derive(Serialize, Deserialize)]
pub(super) enum Change<'a> {
    Commit(Cow<'a, Records>),
    Key(#[serde(with = "hex")] [u8; 32], Timestamp),
    Invite(InviteTerms, Timestamp),
    Join(Cow<'a, Join>, Timestamp),
    Fleet(Cow<'a, FleetRequest>, Timestamp),
    Rekeyed(Cow<'a, Rekeyed>),
    Probe,
}

impl Store {
    /// From now on, keeps what is written until [`Self::take_changes`].
    pub fn keep_changes(&mut self) {
        self.changes.replace(Some(Vec::new()));
    }

    pub fn take_changes(&self) -> Vec<u8> {
        self.changes.borrow_mut().as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub(super) fn note(&self, change: &Change<'_>) {
        if let Some(changes) = &mut *self.changes.borrow_mut() {
            serde_json::to_writer(&mut *changes, change).expect("writing to memory cannot fail");
            changes.push(b'\n');
        }
    }

    /// Makes the writes that another journal's [`Self::take_changes`] gave.
    pub fn replay(&mut self, changes: &[u8]) -> Result<()> {
        serde_json::Deserializer::from_slice(changes).into_iter().try_for_each(|change| {
            match change.map_err(runs::damage)? {
                Change::Commit(records) => self.commit(&mut records.into_owned()).map(drop),
                Change::Key(hash, at) => self.add_key_hash(hash, at).map(drop),
                Change::Invite(terms, at) => self.add_invite(terms, at).map(drop),
                Change::Join(join, at) => self.add_join(&join, at).map(drop),
                Change::Fleet(request, at) => self.serve_fleet(&request, at).map(drop),
                Change::Rekeyed(answer) => self.answer_rekey(&answer),
                Change::Probe => Ok(()),
            }
        })
    }
}
