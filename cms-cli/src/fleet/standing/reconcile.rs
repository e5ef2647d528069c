//! Giving the relay whatever displays' slots should hold and do not.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use beckon_proto::Timestamp;
use beckon_proto::api::{ChannelSlots, Refusal, RefusalKind, SlotHolder, SlotUpdate};
use beckon_proto::keys::SigningKey;
use beckon_sys::wall_clock;
use rayon::prelude::*;

use super::rulebook::{Rulebook, SlotView};
use crate::client::RelayError;
use crate::fleet::home::Home;
use crate::fleet::observer::Task;
use crate::fleet::text::count;
use crate::fleet::{locks, sync};
use crate::registry::{Display, Unreconciled};

const BATCH: usize = 500;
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

/// The same, but a failure of the relay's is an error.
pub fn insist_on_reconciling(home: &mut Home) -> Result<()> {
    let mut shortfall = Shortfall::default();
    run_rounds(home, &mut shortfall)?;
    match shortfall.displays.into_values().next() {
        Some(reason) if shortfall.may_pass => Err(RelayError::Refused(Refusal::unavailable(reason)).into()),
        _ => Ok(()),
    }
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
        let findings = update_slots(home, &work, shortfall)?;
        if shortfall.may_pass {
            break;
        }
        home.registry.mark_reconciled(&work, findings.review_by)?;
        // Of two homes that change one slot at once, the later to get here knows of both changes.
        sync::pull(home)?;
        // A home shares a change before it seals anything. So if none has come, no home made those versions.
        if !findings.outranked.is_empty() {
            if home.registry.unreconciled(wall_clock())?.is_empty() {
                home.relay.drop_slots(findings.outranked)?;
            }
            home.registry.ask_for_review()?;
        }
    }
    Ok(())
}

/// What a pass over the displays came upon.
#[derive(Default)]
struct Findings {
    /// When the first of their seals must be renewed.
    review_by: Option<Timestamp>,
    /// Those for which the relay holds a later version than the rules give.
    outranked: Vec<SlotHolder>,
}

impl Findings {
    fn note_renewal(&mut self, at: Option<Timestamp>) {
        self.review_by = [self.review_by, at].into_iter().flatten().min();
    }
}

/// Updates, each with its display's row.
type Sealed = Vec<(i64, SlotUpdate)>;

struct DisplayPage {
    displays: Vec<Display>,
    at_relay: Vec<ChannelSlots>,
}

fn read_batch(home: &mut Home, rows: &[i64]) -> Result<DisplayPage> {
    let displays = home.registry.displays_at(rows.iter().copied())?;
    let at_relay = home.relay.slot_versions(displays.iter().map(|display| &display.channel))?;
    Ok(DisplayPage { displays, at_relay })
}

/// While one batch is sealed, the one before it is submitted and the one after it is read.
fn update_slots(home: &mut Home, work: &Unreconciled, shortfall: &mut Shortfall) -> Result<Findings> {
    let rulebook = Rulebook::read(home)?;
    let rows = rows_of(home, &rulebook, work)?;
    let progress = (rows.len() > BATCH).then(|| home.observer.begin(Task::Sending, rows.len()));
    let cms_key = home.cms.key.clone();
    let mut findings = Findings::default();
    let mut ready = Sealed::new();
    let mut chunks = rows.chunks(BATCH);
    let mut read_next = |home: &mut Home| chunks.next().map(|rows| read_batch(home, rows)).transpose();
    let mut next = read_next(home)?;
    while let Some(DisplayPage { displays, at_relay }) = next {
        let now = wall_clock();
        let views = rulebook.slots(home, displays.iter().zip(&at_relay))?;
        let outdated = keep_outdated(views, now, &mut findings);
        let mut updates = Vec::new();
        next = rayon::in_place_scope(|scope| {
            scope.spawn(|_| updates = seal(&outdated, &cms_key, now));
            submit(home, std::mem::take(&mut ready), shortfall)?;
            read_next(home)
        })?;
        for (view, update) in outdated.iter().zip(updates) {
            match update {
                Ok(update) => {
                    findings.note_renewal(view.renew_at(update.expires));
                    ready.push((view.display.row, update));
                }
                Err(error) => {
                    shortfall.displays.insert(view.display.row, format!("it could not be sealed: {error}"));
                }
            }
        }
        if let Some(progress) = &progress {
            progress.advance(displays.len());
        }
    }
    submit(home, ready, shortfall)?;
    if !rows.is_empty() {
        // So that a relay that is restored to before this is found out.
        sync::advance_watermark(home)?;
    }
    Ok(findings)
}

fn rows_of(home: &Home, rulebook: &Rulebook, work: &Unreconciled) -> Result<Vec<i64>> {
    let mut rows: BTreeSet<i64> = work.displays.iter().copied().collect();
    if work.covers_every_display() {
        rows.extend(rulebook.rows_for(home, None)?);
    } else {
        for rule in &work.rules {
            rows.extend(rulebook.rows_for(home, Some(rule))?);
        }
    }
    Ok(rows.into_iter().collect())
}

/// In the order in which their rules were made, which is how a display is to be given them.
fn keep_outdated<'a>(views: Vec<SlotView<'a>>, now: Timestamp, findings: &mut Findings) -> Vec<SlotView<'a>> {
    let mut outdated = Vec::new();
    for view in views {
        if view.needs_update(now) {
            outdated.push(view);
        } else if let Some(held) = view.held() {
            findings.note_renewal(view.renew_at(held.expires).filter(|&at| at > now));
            if held.version > view.wanted.version {
                findings.outranked.push(view.holder);
            }
        }
    }
    outdated.sort_by_key(|view| view.wanted.version.rule);
    outdated
}

fn seal(views: &[SlotView<'_>], cms_key: &SigningKey, now: Timestamp) -> Vec<Result<SlotUpdate>> {
    views.par_iter().map(|view| view.update(cms_key, now)).collect()
}

fn submit(home: &mut Home, sealed: Sealed, shortfall: &mut Shortfall) -> Result<()> {
    if sealed.is_empty() {
        return Ok(());
    }
    let (rows, updates): (Vec<_>, Vec<_>) = sealed.into_iter().unzip();
    for refused in home.relay.set_slots(updates)? {
        let Some(&row) = rows.get(refused.index) else { continue };
        shortfall.may_pass |= refused.kind != RefusalKind::Invalid;
        shortfall.displays.insert(row, format!("the relay refused it: {}", refused.reason));
    }
    Ok(())
}
