//! The agents that have been ordered to replace their keys.

use anyhow::Result;
use beckon_proto::keys::SealingKey;
use beckon_proto::rotation::Rekeyed;
use rusqlite::params;

use super::Registry;
use super::displays::{self, Display};

impl Registry {
    pub fn rekeying(&self) -> Result<Vec<Display>> {
        displays::select(&self.connection, "WHERE is_rekeying", [])
    }

    pub fn mark_rekeying(&mut self, displays: &[Display]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for display in displays {
            let update = "UPDATE displays SET is_rekeying = 1 WHERE display = ?";
            transaction.prepare_cached(update)?.execute([display.row])?;
        }
        Ok(transaction.commit()?)
    }

    /// Takes each new key that its display has signed in place of the one that is on record.
    pub fn take_new_keys(&mut self, answers: &[Rekeyed]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for answer in answers.iter().filter(|answer| answer.is_genuine()) {
            let subject = displays::subject(&answer.channel(), &[]);
            let Some(display) = displays::with_subject(&transaction, &subject)? else { continue };
            let Ok(key_on_record) = SealingKey::from_der(&display.public_key) else { continue };
            if key_on_record.fingerprint() == answer.retired {
                let update = "UPDATE displays SET public_key = ?, is_rekeying = 0 WHERE display = ?";
                transaction.execute(update, params![answer.sealing_key.to_der(), display.row])?;
            }
        }
        Ok(transaction.commit()?)
    }
}
