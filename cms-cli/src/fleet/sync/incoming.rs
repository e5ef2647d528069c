//! Reading the other homes' records.

use anyhow::{Result, ensure};
use beckon_proto::api::SharedPage;

use super::cipher;
use super::resync::resync;
use super::watermark::check_watermark;
use crate::fleet::home::Home;
use crate::registry::{Cms, RecordContent, SyncCursor, SyncRecord};

const SUPERSEDED: &str = "another home has replaced the fleet's key, or this one was restored from before \
    `beckon key rotate`. Restore a newer backup; or run `beckon key export` in a home that has the key, and \
    `beckon init --secret-file FILE` here; or, if `beckon key rotate` was interrupted here, run it again";

/// Merges the records that are new to this home. If the relay has lost any, it also begins to mend that.
pub fn pull(home: &mut Home) -> Result<()> {
    check_watermark(home)?;
    let recovery = home.registry.recovery()?;
    // Nobody else writes to a lone home's namespace. A backup may be from before the home was shared.
    let is_alone = !home.cms.is_shared && home.cms.chain.is_empty() && recovery.restored.is_none();
    if is_alone && !recovery.must_resync {
        return Ok(());
    }
    let namespace = home.cms.sync_namespace();
    let mut cursor = home.registry.sync_cursor()?;
    let mut page = home.relay.shared(namespace, cursor.read_through)?;
    let first_serial = page.born;

    let needs_resync = recovery.must_resync || has_lost_records(&page, cursor);
    if !needs_resync {
        // After a loss the old one stays until all has been read, so that an interrupted pull finds the loss again.
        cursor.first_serial = first_serial;
    } else if cursor.read_through > 0 {
        cursor.read_through = 0;
        page = home.relay.shared(namespace, 0)?;
    }
    while page.through > cursor.read_through {
        let records = open_records(&home.cms, &page)?;
        cursor.read_through = page.through;
        home.registry.merge_records(records, cursor)?;
        if cursor.read_through < page.latest {
            page = home.relay.shared(namespace, cursor.read_through)?;
        }
    }
    if needs_resync {
        home.registry.share_everything_again(first_serial)?;
        resync(home)?;
    }
    Ok(())
}

/// Whether the relay may lack records that it once had.
fn has_lost_records(page: &SharedPage, cursor: SyncCursor) -> bool {
    let is_empty = page.born == 0;
    let is_behind_this_home = page.latest < cursor.read_through;
    let was_begun_again = cursor.first_serial != 0 && cursor.first_serial != page.born;
    is_empty || is_behind_this_home || was_begun_again
}

fn open_records(cms: &Cms, page: &SharedPage) -> Result<Vec<SyncRecord>> {
    let mut records = Vec::new();
    for sealed in &page.records {
        let Some(record) = cipher::open(cms, sealed) else { continue };
        ensure!(!matches!(record.content, RecordContent::Superseded), SUPERSEDED);
        records.push(record);
    }
    Ok(records)
}
