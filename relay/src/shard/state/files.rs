//! Taking in the files that agents return, a few parts to a commit, so that no message waits long for them.

use beckon_proto::Channel;
use beckon_proto::link::Downstream;
use beckon_proto::returned_file::FilePart;
use rusqlite::Result;

use super::shard::Shard;
use crate::delivery::SessionId;
use crate::store::Control;

const PARTS_PER_COMMIT: usize = 16;
/// An agent repeats, at its next heartbeat, a part that is left out.
const MAX_WAITING_PARTS: usize = 512;

impl Shard {
    pub(super) fn take_file_part(&mut self, session: SessionId, part: FilePart) {
        if self.file_parts.len() < MAX_WAITING_PARTS
            && let Some(channel) = self.core.channel_of(session)
        {
            self.file_parts.push_back((session, channel, part));
        }
    }

    pub(super) fn file_parts_to_commit(&mut self) -> Vec<(SessionId, Channel, FilePart)> {
        self.file_parts.drain(..PARTS_PER_COMMIT.min(self.file_parts.len())).collect()
    }
}

/// Returns the answer for the agent.
pub(super) fn store_part(
    control: &mut Control<'_>,
    channel: &Channel,
    part: FilePart,
    max_bytes: u64,
) -> Result<Downstream> {
    let id = part.id;
    Ok(match control.add_file_part(channel, part, max_bytes)? {
        Ok(bytes) => Downstream::FileStored { id, bytes },
        Err(reason) => Downstream::FileRefused { id, reason: reason.into() },
    })
}
