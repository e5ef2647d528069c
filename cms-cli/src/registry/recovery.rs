//! What the registry knows of restores: its own, and the relay's.

use anyhow::Result;
use beckon_proto::Timestamp;

use super::{Registry, SubmitStage, sends};

pub struct RecoveryState {
    /// Tells this home's mark from those of the fleet's other homes.
    pub home_id: [u8; 16],
    /// The serial that the relay gave this home's latest mark, or 0.
    pub watermark: i64,
    /// Set from a restore of either side until the relay has been told everything again.
    pub must_resync: bool,
    pub restored: Option<Timestamp>,
    /// What the operator said of the relay at that restore.
    pub relay_was_intact: bool,
}

impl Registry {
    pub fn recovery(&self) -> Result<RecoveryState> {
        let select = "SELECT home_id, mark, must_retell, restored, relay_was_intact FROM cms";
        let (home_id, watermark, must_resync, restored, relay_was_intact): (_, _, _, Option<i64>, _) =
            self.0.query_row(select, [], |row| row.try_into())?;
        Ok(RecoveryState {
            home_id,
            watermark,
            must_resync,
            restored: restored.map(Timestamp),
            relay_was_intact,
        })
    }

    pub fn raise_watermark(&self, serial: i64) -> Result<()> {
        Ok(self.0.execute("UPDATE cms SET mark = max(mark, ?)", [serial]).map(drop)?)
    }

    /// Returns false if another process has already dealt with the loss of this mark.
    pub fn note_lost_watermark(&mut self, watermark: i64) -> Result<bool> {
        let transaction = self.0.transaction()?;
        let update = "UPDATE cms SET mark = 0, must_retell = 1, read_through = 0 WHERE mark = ?";
        let is_news = transaction.execute(update, [watermark])? > 0;
        if is_news {
            // The relay may have delivered these, and would no longer drop a repeat.
            sends::doubt(&transaction, &SubmitStage::Offered)?;
        }
        transaction.commit()?;
        Ok(is_news)
    }

    pub fn finish_resync(&self) -> Result<()> {
        Ok(self.0.execute("UPDATE cms SET must_retell = 0 WHERE must_retell", []).map(drop)?)
    }
}
