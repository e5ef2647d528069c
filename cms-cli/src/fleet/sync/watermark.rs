//! Noticing that the relay has gone back in time.
//!
//! With each change, and before each submission that must not be repeated, a home rewrites one record in a
//! namespace of its own: its watermark. The record's serial only rises, so a relay that shows a lower one has
//! lost something.

use anyhow::Result;
use beckon_proto::api::{SharedRecord, Tag};

use crate::fleet::home::Home;

struct Watermark {
    namespace: Tag,
    /// As last seen, or 0.
    serial: i64,
}

fn stored(home: &Home) -> Result<Watermark> {
    let recovery = home.registry.recovery()?;
    let namespace = Tag(home.cms.derive_lasting(&[b"mark", &recovery.home_id]));
    Ok(Watermark { namespace, serial: recovery.watermark })
}

/// A loss is noted in the registry, and the next pull mends it. An open home asks the relay only once.
pub fn check_watermark(home: &mut Home) -> Result<()> {
    if home.has_checked_watermark {
        return Ok(());
    }
    let Watermark { namespace, serial } = stored(home)?;
    let is_lost = serial > 0 && home.relay.shared(namespace, serial)?.latest < serial;
    if is_lost && home.registry.note_lost_watermark(serial)? {
        home.notice(
            "the relay has lost some of its records, as after a restore; it will be told again what this home knows",
        );
    }
    home.has_checked_watermark = true;
    Ok(())
}

pub fn advance_watermark(home: &mut Home) -> Result<()> {
    // A new watermark would hide the loss of the last.
    check_watermark(home)?;
    let Watermark { namespace, serial } = stored(home)?;
    let record = SharedRecord { key: namespace, sealed: String::new() };
    home.relay.share(home.cms.fleet(), namespace, vec![record], Vec::new())?;
    let new_serial = home.relay.shared(namespace, serial)?.latest;
    home.registry.raise_watermark(new_serial)
}
