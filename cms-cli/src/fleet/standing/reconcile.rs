//! Giving the relay whatever displays' slots should hold and do not.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use beckon_proto::Timestamp;
use beckon_proto::api::{RefusalKind, SlotUpdate};
use beckon_sys::wall_clock;
use rayon::prelude::*;

use super::rulebook::{Rulebook, SlotView};
use crate::client::RelayError;
use crate::fleet::home::Home;
use crate::fleet::observer::Task;
use crate::fleet::text::count;
use crate::fleet::{locks, sync};
use crate::registry::{Display, Unreconciled};

const BATCH: usize = 1000;
/// Each round after the first is for what another home or process changed during the last.
const MAX_ROUNDS: usize = 4;

/// What could not be done.
#[derive(Default)]
pub struct Shortfall {
    /// Set if the relay failed. The next command goes on from there.
    pub relay_error: Option<String>,
    /// By row: the displays for which an update could not be sealed, or was refused.
    pub displays: HashMap<i64, String>,
    /// Whether another try may fare better.
    may_pass: bool,
}

/// A failure of the relay's is no error, since the rules are stored. It costs one query if nothing has changed.
pub fn reconcile(home: &mut Home) -> Result<Shortfall> {
    let mut shortfall = Shortfall::default();
    if home.registry.unreconciled(wall_clock())?.is_empty() {
        return Ok(shortfall);
    }
    if home.is_cut_off {
        shortfall.relay_error = Some("the relay is out of reach".into());
    } else if let Err(error) = run_rounds(home, &mut shortfall) {
        let Some(error) = error.downcast_ref::<RelayError>() else { return Err(error) };
        home.is_cut_off = error.is_transient();
        shortfall.relay_error = Some(error.to_string());
    }
    if let Some(cause) = &shortfall.relay_error {
        home.notice(format_args!(
            "{cause}; standing instructions wait here for `beckon flush` or the next command"
        ));
    } else if let Some(reason) = shortfall.displays.values().next() {
        let displays = count(shortfall.displays.len(), "display");
        home.notice(format_args!("a standing instruction did not go to {displays}: {reason}"));
    }
    Ok(shortfall)
}

fn run_rounds(home: &mut Home, shortfall: &mut Shortfall) -> Result<()> {
    let _lock = locks::slots(home)?;
    for _ in 0..MAX_ROUNDS {
        // Before the rules are read, so that no display gets a rule that the other homes cannot know of.
        sync::push(home)?;
        let work = home.registry.unreconciled(wall_clock())?;
        if work.is_empty() {
            break;
        }
        let review_by = update_slots(home, &work, shortfall)?;
        if shortfall.may_pass {
            break;
        }
        home.registry.mark_reconciled(&work, review_by)?;
        // Of two homes that change one slot at once, the later to get here knows of both changes.
        sync::pull(home)?;
    }
    Ok(())
}

/// Returns when the first of these displays' seals must be renewed.
fn update_slots(
    home: &mut Home,
    work: &Unreconciled,
    shortfall: &mut Shortfall,
) -> Result<Option<Timestamp>> {
    let rulebook = Rulebook::read(home)?;
    let mut rows: BTreeSet<i64> = work.displays.iter().copied().collect();
    if work.covers_every_display() {
        rows.extend(rulebook.rows_for(home, None)?);
    } else {
        for rule in &work.rules {
            rows.extend(rulebook.rows_for(home, Some(rule))?);
        }
    }
    let rows: Vec<_> = rows.into_iter().collect();
    let progress = (rows.len() > BATCH).then(|| home.observer.begin(Task::Sending, rows.len()));
    let mut renewals = Vec::new();
    for batch in rows.chunks(BATCH) {
        let displays = home.registry.displays_at(batch.iter().copied())?;
        renewals.extend(update_batch(home, &rulebook, &displays, shortfall)?);
        if let Some(progress) = &progress {
            progress.advance(batch.len());
        }
    }
    Ok(renewals.into_iter().min())
}

fn update_batch(
    home: &mut Home,
    rulebook: &Rulebook,
    displays: &[Display],
    shortfall: &mut Shortfall,
) -> Result<Option<Timestamp>> {
    let at_relay = home.relay.slots(displays.iter().map(|display| &display.channel))?;
    let now = wall_clock();
    let mut outdated: Vec<SlotView<'_>> = Vec::new();
    let mut renewals = Vec::new();
    for (display, at_relay) in displays.iter().zip(&at_relay) {
        for view in rulebook.slots(home, display, at_relay)? {
            if view.needs_update(now) {
                outdated.push(view);
            } else {
                renewals
                    .extend(view.renew_at(view.held().and_then(|held| held.expires)).filter(|&at| at > now));
            }
        }
    }
    // A display is given its slots in the order in which their rules were made.
    outdated.sort_by_key(|view| view.wanted.version.rule);

    let cms_key = &home.cms.key;
    let sealed: Vec<Result<SlotUpdate>> = outdated.par_iter().map(|view| view.update(cms_key, now)).collect();
    let mut rows = Vec::new();
    let mut updates = Vec::new();
    for (view, update) in outdated.iter().zip(sealed) {
        match update {
            Ok(update) => {
                renewals.extend(view.renew_at(update.expires));
                rows.push(view.display.row);
                updates.push(update);
            }
            Err(error) => {
                drop(shortfall.displays.insert(view.display.row, format!("it could not be sealed: {error}")))
            }
        }
    }
    if !updates.is_empty() {
        for refused in home.relay.set_slots(updates)? {
            let Some(&row) = rows.get(refused.index) else { continue };
            shortfall.may_pass |= refused.kind != RefusalKind::Invalid;
            shortfall.displays.insert(row, format!("the relay refused it: {}", refused.reason));
        }
        // So that a relay that is restored to before this is found out.
        sync::advance_watermark(home)?;
    }
    Ok(renewals.into_iter().min())
}
