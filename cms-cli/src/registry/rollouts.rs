//! Roll-outs, and how far each has got. They belong to the home that began them.
//!
//! Each is stored as JSON, so the names are fixed.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use beckon_proto::selector::Selector;
use beckon_proto::standing::{Slot, SlotValue};
use beckon_proto::{Action, Name, Qos, SendId, Timestamp, Ttl};
use beckon_sys::store::{Json, Parsed};
use rusqlite::{Connection, Params, Row, params};
use serde::{Deserialize, Serialize};

use super::displays::Display;
use super::rules::{self, RuleDraft};
use super::{Registry, cohorts};

const ENDED_KEPT: u32 = 100;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub id: SendId,
    pub is_keyed: bool,
    pub created: Timestamp,
    pub change: Change,
    /// The stamp of its rule, once that is made.
    pub rule: Option<i64>,
    /// How many displays each stage takes. The last takes whatever is left.
    pub sizes: Vec<usize>,
    pub limits: RolloutLimits,
    pub batches: Vec<Batch>,
    pub state: RolloutState,
    pub reason: Option<String>,
}

/// What is being rolled out.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Send { action: Action, ttl: Option<Ttl>, qos: Option<Qos> },
    Rule { slot: Slot, value: SlotValue, selector: Option<Selector>, until: Option<Timestamp>, qos: Qos },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RolloutLimits {
    pub max_failures: usize,
    pub pause: Duration,
    /// How long a display that went offline with the change may stay away before it has failed.
    pub patience: Duration,
}

/// The displays that were admitted together. A stage has more than one if none of the first succeeded.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// From 0.
    pub stage: usize,
    pub began: Timestamp,
    pub passed: Option<Timestamp>,
    /// It is on record before any of it leaves.
    pub send: Option<SendId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RolloutState {
    Running,
    Halted,
    Done,
    Aborted,
    /// A later rule has taken its rule's place.
    Replaced,
}

impl RolloutState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Running | Self::Halted)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Halted => "halted",
            Self::Done => "done",
            Self::Aborted => "aborted",
            Self::Replaced => "replaced",
        }
    }
}

/// One of the displays that a roll-out is for.
#[derive(Clone, PartialEq)]
pub struct Member {
    pub row: i64,
    pub name: Name,
    /// Absent until it is admitted.
    pub batch: Option<usize>,
    /// When it was admitted.
    pub was_online: bool,
    pub state: MemberState,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberState {
    Done,
    Failed,
    Running,
    /// It has not had the change, so it counts neither way.
    Offline,
    /// Something else has taken the change's place there.
    Skipped,
    /// No stage has admitted it.
    Waiting,
}

impl MemberState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Running => "running",
            Self::Offline => "offline",
            Self::Skipped => "skipped",
            Self::Waiting => "waiting",
        }
    }
}

fn select(connection: &Connection, filter: &str, values: impl Params) -> Result<Vec<Rollout>> {
    let mut select = connection.prepare_cached(&format!("SELECT record FROM rollouts {filter}"))?;
    Ok(select.query_map(values, |row| row.get(0).map(|Json(rollout)| rollout))?.collect::<Result<_, _>>()?)
}

fn save(connection: &Connection, rollout: &Rollout) -> Result<()> {
    let update = "UPDATE rollouts SET record = ?1 WHERE id = ?2 AND record != ?1";
    connection.prepare_cached(update)?.execute(params![Json(rollout), rollout.id.0])?;
    Ok(())
}

/// For a restored home, which cannot know which stages have gone since its backup. A rule can be given twice.
pub(super) fn abort_sends(connection: &Connection) -> Result<()> {
    for mut rollout in select(connection, "", [])? {
        if !rollout.state.has_ended() && rollout.rule.is_none() {
            rollout.state = RolloutState::Aborted;
            rollout.reason = Some("this home was restored, and later stages may have gone already".into());
            save(connection, &rollout)?;
        }
    }
    Ok(())
}

impl Registry {
    /// Newest first.
    pub fn rollouts(&self) -> Result<Vec<Rollout>> {
        select(&self.connection, "ORDER BY rowid DESC", [])
    }

    pub fn rollout(&self, id: SendId) -> Result<Option<Rollout>> {
        Ok(select(&self.connection, "WHERE id = ?", [id.0])?.pop())
    }

    /// It also makes the roll-out's rule, if it is of one. That reaches no display yet.
    pub fn add_rollout(&mut self, mut rollout: Rollout, rows: &[i64]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        if let Change::Rule { slot, value, selector, until, qos } = rollout.change.clone() {
            let draft = RuleDraft { slot, selector, value, until, qos };
            rollout.rule = Some(rules::add_staged(&transaction, draft)?.stamp);
        }
        transaction.execute(
            "DELETE FROM rollouts WHERE id IN (
                SELECT id FROM rollouts WHERE record ->> 'state' NOT IN ('running', 'halted')
                ORDER BY rowid DESC LIMIT -1 OFFSET ?
            )",
            [ENDED_KEPT],
        )?;
        transaction.execute("INSERT INTO rollouts VALUES (?, ?)", params![rollout.id.0, Json(&rollout)])?;
        for row in rows {
            let insert = "INSERT INTO rollout_members VALUES (?, ?, NULL, 0, ?, NULL)";
            transaction.prepare_cached(insert)?.execute(params![
                rollout.id.0,
                row,
                Json(MemberState::Waiting)
            ])?;
        }
        Ok(transaction.commit()?)
    }

    /// How many of its displays are in each state.
    pub fn member_states(&self, rollout: SendId) -> Result<BTreeMap<MemberState, usize>> {
        let mut select = self.connection.prepare_cached(
            "SELECT state, count(*) FROM rollout_members JOIN displays USING (display) WHERE rollout = ? GROUP BY state",
        )?;
        let read =
            |row: &Row<'_>| row.try_into().map(|(Json(state), count): (_, u32)| (state, count as usize));
        Ok(select.query_map([rollout.0], read)?.collect::<Result<_, _>>()?)
    }

    /// Those that are still in the fleet, in order of name.
    pub fn members(&self, rollout: SendId) -> Result<Vec<Member>> {
        self.members_in(rollout, None)
    }

    /// With no `state`, in any.
    pub fn members_in(&self, rollout: SendId, state: Option<MemberState>) -> Result<Vec<Member>> {
        let mut select = self.connection.prepare_cached(
            "SELECT display, name, batch, was_online, state, reason FROM rollout_members JOIN displays USING (display)
             WHERE rollout = ? AND state = coalesce(?, state) ORDER BY name",
        )?;
        let members = select.query_map(params![rollout.0, state.map(Json)], |row| {
            let (row, Parsed(name), batch, was_online, Json(state), reason) = row.try_into()?;
            let batch = Option::map(batch, |batch: u32| batch as usize);
            Ok(Member { row, name, batch, was_online, state, reason })
        })?;
        Ok(members.collect::<Result<_, _>>()?)
    }

    /// Stores a roll-out whose last batch is new, with that batch's displays and whether each is online.
    pub fn admit(&mut self, rollout: &Rollout, displays: &[Display], are_online: &[bool]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let batch = rollout.batches.len() as i64 - 1;
        for (display, is_online) in displays.iter().zip(are_online) {
            let update = "UPDATE rollout_members SET batch = ?, was_online = ?, state = ? WHERE rollout = ? AND display = ?";
            let values = params![batch, is_online, Json(MemberState::Running), rollout.id.0, display.row];
            transaction.prepare_cached(update)?.execute(values)?;
        }
        if let Some(rule) = rollout.rule {
            cohorts::admit(&transaction, rule, displays)?;
        }
        save(&transaction, rollout)?;
        Ok(transaction.commit()?)
    }

    /// Its rule follows its state: one that is done is for every display that it matches, and one that is
    /// aborted or replaced is for none.
    pub fn save_rollout(&mut self, rollout: &Rollout, changed: &[Member]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for Member { row, state, reason, .. } in changed {
            let update = "UPDATE rollout_members SET state = ?, reason = ? WHERE rollout = ? AND display = ?";
            transaction.prepare_cached(update)?.execute(params![Json(state), reason, rollout.id.0, row])?;
        }
        match (rollout.rule, rollout.state) {
            (Some(rule), RolloutState::Done) => rules::open(&transaction, rule)?,
            (Some(rule), RolloutState::Aborted | RolloutState::Replaced) => {
                rules::withdraw(&transaction, rule)?
            }
            _ => {}
        }
        save(&transaction, rollout)?;
        Ok(transaction.commit()?)
    }
}
