//! A roll-out as it is reported.

use std::collections::BTreeMap;

use anyhow::Result;
use beckon_proto::{Name, SendId, Timestamp};
use serde::Serialize;

use crate::fleet::home::Home;
use crate::fleet::text::time_as_text;
use crate::registry::{Change, MemberState, Rollout, RolloutState};

#[derive(Serialize)]
pub struct RolloutReport {
    pub id: SendId,
    /// What is being rolled out.
    pub change: String,
    #[serde(serialize_with = "time_as_text")]
    pub began: Timestamp,
    pub state: RolloutState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The last that has begun, from 1.
    pub stage: usize,
    pub stages: usize,
    /// For a send: that of each batch.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sends: Vec<SendId>,
    pub states: BTreeMap<MemberState, usize>,
    /// In order of name. A list of roll-outs has only those that failed.
    pub displays: Vec<MemberReport>,
}

#[derive(Serialize)]
pub struct MemberReport {
    pub name: Name,
    /// Absent until it is admitted.
    pub stage: Option<usize>,
    pub state: MemberState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl RolloutReport {
    /// As it was last seen. With `only`, it lists only the displays in that state.
    pub(super) fn read(home: &Home, rollout: Rollout, only: Option<MemberState>) -> Result<Self> {
        let Rollout { id, created, change, sizes, batches, state, reason, .. } = rollout;
        let states = home.registry.member_states(id)?;
        let mut displays = Vec::new();
        for member in home.registry.members_in(id, only)? {
            let stage = member.batch.map(|batch| batches[batch].stage + 1);
            displays.push(MemberReport {
                name: member.name,
                stage,
                state: member.state,
                reason: member.reason,
            });
        }
        let change = match change {
            Change::Send { action, .. } => format!("send {action}"),
            Change::Rule { slot, value, .. } => format!("{value} in the slot {slot}"),
        };
        let stage = batches.last().map_or(0, |batch| batch.stage + 1);
        let sends = batches.iter().filter_map(|batch| batch.send).collect();
        Ok(Self {
            id,
            change,
            began: created,
            state,
            reason,
            stage,
            stages: sizes.len(),
            sends,
            states,
            displays,
        })
    }

    /// "2 done, 28 waiting".
    pub fn tally(&self) -> String {
        let parts: Vec<_> =
            self.states.iter().map(|(state, count)| format!("{count} {}", state.as_str())).collect();
        parts.join(", ")
    }
}
