//! Giving the relay this home's changes.

use anyhow::Result;
use beckon_proto::api::{FleetRequest, HistoryQuery, Label, MAX_PAGE};
use beckon_proto::{Channel, State, to_json};

use super::cipher;
use super::watermark::advance_watermark;
use crate::fleet::home::Home;
use crate::registry::{Cms, PendingRecord, RecordContent, SyncRecord};

/// With both, a request is well inside its limit.
const BATCH: usize = 250;
const BATCH_BYTES: usize = FleetRequest::MAX_BYTES / 4;

pub fn push(home: &mut Home) -> Result<()> {
    loop {
        let mut pending = home.registry.pending_records(BATCH)?;
        let mut bytes = 0;
        pending.retain(|pending| {
            let fits = bytes < BATCH_BYTES;
            bytes += to_json(&pending.record).len();
            fits
        });
        if pending.is_empty() {
            return Ok(());
        }
        push_batch(home, &pending)?;
        advance_watermark(home)?;
        home.registry.mark_shared(&pending)?;
    }
}

/// Tells any home that still has the `old` key why it hears no more.
pub fn close_namespace(home: &mut Home, old: &Cms) -> Result<()> {
    let last = SyncRecord { subject: Vec::new(), revision: 0, stamp: 0, content: RecordContent::Superseded };
    let records = vec![cipher::seal(old, &last)?];
    Ok(home.relay.share(old.fleet(), old.sync_namespace(), records, Vec::new())?)
}

fn push_batch(home: &mut Home, pending: &[PendingRecord]) -> Result<()> {
    let mut records = Vec::new();
    let mut labels = Vec::new();
    let mut vacated = Vec::new();
    for PendingRecord { record, .. } in pending {
        records.push(cipher::seal(&home.cms, record)?);
        match &record.content {
            RecordContent::Display { spec, .. } => {
                labels.push(Label {
                    channel: spec.channel.clone(),
                    name: Some(spec.name.clone()),
                    groups: spec.groups.clone(),
                });
            }
            RecordContent::Removed(channel) => {
                // A channel that one display has left may still be another's.
                labels.push(Label {
                    channel: channel.clone(),
                    name: home.registry.name_on(channel)?,
                    groups: None,
                });
                vacated.push(home.cms.slot_holder(channel.clone(), &record.subject));
            }
            _ => {}
        }
    }
    withdraw_messages_to(home, vacated.iter().map(|holder| holder.channel.clone()).collect())?;
    if !vacated.is_empty() && home.registry.has_rules()? {
        home.relay.drop_slots(vacated)?;
    }
    Ok(home.relay.share(home.cms.fleet(), home.cms.sync_namespace(), records, labels)?)
}

/// A stock player's channel may also have messages from its Xibo CMS, and those stay.
fn withdraw_messages_to(home: &mut Home, channels: Vec<Channel>) -> Result<()> {
    let mut query = HistoryQuery {
        channels,
        states: vec![State::Queued, State::Sent, State::Received],
        since: None,
        until: None,
        before: None,
        limit: MAX_PAGE,
    };
    loop {
        let waiting = home.relay.history(query.clone())?;
        let Some(last) = waiting.last() else { return Ok(()) };
        let mut ids = Vec::new();
        for message in waiting.iter().filter(|message| !message.is_final) {
            let is_for_agent = message.channel.as_ref().is_some_and(Channel::is_agent);
            if is_for_agent || home.registry.is_for_removed_display(message.id)? {
                ids.push(message.id);
            }
        }
        home.relay.cancel(&ids)?;
        query.before = Some(last.position);
    }
}
