//! What the registry knows of restores: its own, and the relay's.

use anyhow::Result;
use beckon_proto::Timestamp;

use super::Registry;
use super::sends::{self, SubmitStage};

/// A loss is stored here as soon as it is found, so that the next command mends it if this one is interrupted.
pub struct RecoveryState {
    /// Tells this home's watermark from those of the fleet's other homes.
    pub home_id: [u8; 16],
    /// The serial that the relay gave this home's latest watermark, or 0. Its column is `mark`.
    pub watermark: i64,
    /// Set from a restore of either side until the relay has been told everything again. Its column is
    /// `must_retell`.
    pub must_resync: bool,
    pub restored: Option<Timestamp>,
    /// What the operator said of the relay at that restore.
    pub relay_was_intact: bool,
}

impl Registry {
    pub fn recovery(&self) -> Result<RecoveryState> {
        let select = "SELECT home_id, mark, must_retell, restored, relay_was_intact FROM cms";
        let (home_id, watermark, must_resync, restored, relay_was_intact): (_, _, _, Option<i64>, _) =
            self.connection.query_row(select, [], |row| row.try_into())?;
        let restored = restored.map(Timestamp);
        Ok(RecoveryState { home_id, watermark, must_resync, restored, relay_was_intact })
    }

    pub fn raise_watermark(&self, serial: i64) -> Result<()> {
        self.connection.execute("UPDATE cms SET mark = max(mark, ?)", [serial])?;
        Ok(())
    }

    /// Returns false if another process has already dealt with the loss of this watermark.
    pub fn note_lost_watermark(&mut self, watermark: i64) -> Result<bool> {
        let transaction = self.connection.transaction()?;
        let update = "UPDATE cms SET mark = 0, must_retell = 1, read_through = 0 WHERE mark = ?";
        let is_first = transaction.execute(update, [watermark])? > 0;
        if is_first {
            // The relay may have delivered these, and would no longer drop a repeat.
            sends::doubt(&transaction, &SubmitStage::Offered)?;
        }
        transaction.commit()?;
        Ok(is_first)
    }

    pub fn finish_resync(&self) -> Result<()> {
        self.connection.execute("UPDATE cms SET must_retell = 0 WHERE must_retell", [])?;
        Ok(())
    }
}
