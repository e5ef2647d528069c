//! What the history needs to know, and the core's records do not say.

use beckon_proto::{Channel, SendId, Timestamp};
use rusqlite::Result;

use super::change::ControlChange;
use super::transaction::Control;
use crate::store::rows::{MAX_ROWS, Totals};

impl Control<'_> {
    /// From now on, the connections that are on record as open count as ended.
    pub fn begin_run(&mut self) -> Result<()> {
        self.apply(ControlChange::BeginRun)
    }

    /// Puts channels that were sent to on record, each with its message's timeout.
    pub fn add_displays(&mut self, channels: Vec<(Channel, Timestamp)>) -> Result<()> {
        // Mistyped channels must leave room for real displays.
        if channels.is_empty() || Totals::read(self.connection)?.displays >= MAX_ROWS / 2 {
            return Ok(());
        }
        let mut channels: Vec<_> =
            channels.iter().map(|(channel, expires)| (channel.as_str().to_owned(), expires.0)).collect();
        channels.dedup();
        self.apply(ControlChange::AddDisplays { channels })
    }

    pub fn set_act_time(&mut self, send: SendId, act_at: Timestamp) -> Result<()> {
        self.apply(ControlChange::SetActTime { send: send.0, act_at: act_at.0 })
    }
}
