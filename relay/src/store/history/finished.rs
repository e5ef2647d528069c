//! Putting a row whose messages are all final into the history.

use beckon_proto::Timestamp;
use rusqlite::{Connection, Result, params};

use crate::delivery::Position;
use crate::store::format::pack;
use crate::store::rows::{PackedMessage, state_bits};

/// What a finished message may take outside its row: in the skip index, in `ids`, and in `sends` if it began one.
const SKIP_INDEX_BYTES: u32 = 3;
const ID_BYTES: u32 = 44;
const SEND_BYTES: u32 = 140;

pub fn write(
    connection: &Connection,
    first: Position,
    messages: &[PackedMessage<'_>],
    at: Timestamp,
) -> Result<()> {
    let mut age_counts_from = at;
    let mut index_bytes = 0;
    for (position, message) in (first..).zip(messages) {
        index_bytes += SKIP_INDEX_BYTES;
        if message.send(position) == Some(position) {
            index_bytes += SEND_BYTES;
        }
        if message.has_chosen_id(position) {
            index_bytes += ID_BYTES;
            // A sender that submits again at the timeout can then still read the outcome.
            age_counts_from = age_counts_from.max(message.expires());
        }
    }
    let states = state_bits(messages.iter().map(PackedMessage::state));
    let packed = pack(&messages, PackedMessage::ROW_CAPACITY);
    let mut upsert = connection.prepare_cached(
        "INSERT INTO history VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT DO UPDATE SET updated = ?2, states = ?3, entries = ?4, index_bytes = ?5",
    )?;
    upsert.execute(params![first, age_counts_from.0, states, packed, index_bytes])?;
    Ok(())
}
