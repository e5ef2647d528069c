//! What must be true at the end, judged by what the displays saw against what the relay says.

use std::collections::BTreeMap;
use std::time::Duration;

use beckon_proto::State;
use beckon_proto::api::MessageStatus;

use super::world::{CALM, Counts, World};

/// How late a stale instruction may run: the relay's clock is up to four minutes slow, and frames are delayed.
const CLOCK_SLACK: Duration = Duration::from_mins(6);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    EveryMessageEnds,
    NothingRunsTwice,
    /// Nor after its slot has a later version.
    NothingIsWrittenAfterCancel,
    DoubtNeedsAFault,
    OrderIsKept,
    EverythingArrives,
    StatesAreTrue,
    SlotsAreUpToDate,
    VersionsOnlyRise,
}

pub type Broken = (Rule, String);

impl World {
    pub fn judge(self) -> Result<Counts, Broken> {
        let mut counts = self.faults.clone();
        let mut statuses = Vec::new();
        for (index, message) in self.messages.iter().enumerate() {
            let status = self.relays.status(index);
            let describe = || {
                format!(
                    "message {index} to display {} ran at {:?}: {status:?}",
                    message.display, message.runs
                )
            };
            self.judge_message(index, status.as_ref()).map_err(|rule| (rule, describe()))?;
            statuses.extend(status);
            *counts.entry(statuses[index].state.to_string()).or_default() += 1;
        }
        for (number, display) in self.displays.iter().enumerate() {
            // Urgent messages share one order, and each other priority has its own.
            let mut latest = BTreeMap::new();
            for &index in &display.arrivals {
                let MessageStatus { qos, position, .. } = statuses[index];
                if latest.insert((!qos.is_urgent()).then_some(qos), position) > Some(position) {
                    return Err((
                        Rule::OrderIsKept,
                        format!("display {number} got {index} late: {:?}", display.arrivals),
                    ));
                }
            }
        }
        self.judge_slots()?;
        Ok(counts)
    }

    fn judge_message(&self, index: usize, status: Option<&MessageStatus>) -> Result<(), Rule> {
        let holds = |condition: bool, rule| if condition { Ok(()) } else { Err(rule) };
        let message = &self.messages[index];
        let (display, envelope, runs) = (&self.displays[message.display], &message.envelope, &message.runs);
        let (is_agent, has_arrived) = (display.agent.is_some(), display.arrivals.contains(&index));
        let status = status.filter(|_| message.is_accepted).ok_or(Rule::EveryMessageEnds)?;

        let may_repeat =
            envelope.harmless && if is_agent { message.was_interrupted } else { message.met_a_fault };
        holds(runs.len() <= 1 || may_repeat, Rule::NothingRunsTwice)?;

        holds(!message.was_written_after_cancel, Rule::NothingIsWrittenAfterCancel)?;

        let is_in_doubt = status.state == State::Unconfirmed;
        // A late result lifts the doubt, unless the message has left the history.
        let awaits_result = is_agent && has_arrived && !self.relays.is_forgetful();
        let may_be_in_doubt = message.was_interrupted || (message.met_a_fault && !awaits_result);
        holds(!is_in_doubt || may_be_in_doubt, Rule::DoubtNeedsAFault)?;

        let is_true = match status.state {
            State::Done | State::Sent if status.is_final => !runs.is_empty(),
            State::Cancelled => runs.is_empty() && message.was_cancelled,
            State::Rejected | State::Expired => runs.is_empty(),
            _ => true,
        };
        // A collection that was admitted in time may wait for its turn.
        let stale_at = message.created + envelope.ttl.duration() + CLOCK_SLACK;
        let ran_stale = is_agent && !envelope.harmless && runs.iter().any(|&at| at > stale_at);
        holds(is_true && !ran_stale, Rule::StatesAreTrue)?;

        let outlasts_faults = message.created + envelope.ttl.duration() > CALM;
        let is_excused = status.state == State::Cancelled
            || (is_in_doubt && message.was_cancelled)
            || (is_in_doubt && !envelope.harmless && (has_arrived || !is_agent));
        holds(
            !outlasts_faults || is_excused || matches!(status.state, State::Done | State::Sent),
            Rule::EverythingArrives,
        )?;
        holds(status.is_final, Rule::EveryMessageEnds)
    }
}
