//! Which program runs when, and what its ending means.

use std::collections::VecDeque;
use std::time::Duration;

use beckon_proto::text::show_duration;
use beckon_proto::{Action, Instruction, MessageId, Now, Outcome, Ttl, Verdict};
use rand::RngExt;
use rand::rngs::StdRng;

use super::guard::{Clocks, MAX_UNFINISHED};
use super::{Event, Output};
use crate::config::{Config, Program};
use crate::state::{Entry, Lane, Store};

/// Agents that were all told of a missed message spread their collections over this long.
const CATCH_UP_SPREAD: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Job {
    pub lane: Lane,
    pub program: Program,
    /// For the program's standard input.
    pub instruction: Instruction,
}

#[derive(Clone, Debug)]
pub struct Ending {
    pub outcome: Outcome,
    /// Whether a signal from elsewhere ended it, as one does when the device shuts down.
    pub was_killed: bool,
}

/// What a lane is doing, and for which instructions.
struct Run {
    ids: Vec<MessageId>,
    action: &'static str,
    /// For a program that reboots: when to stop expecting that.
    reboot_by: Option<Duration>,
    stage: Stage,
}

enum Stage {
    Running,
    /// This is the outcome if the device is still up at `reboot_by`.
    AwaitingReboot(Outcome),
    /// Not yet on disk.
    Ended(Outcome),
}

pub struct Work {
    config: Config,
    boot_id: String,
    rng: StdRng,
    lanes: [Option<Run>; 3],
    next_collection: Option<Duration>,
    winding_down: bool,
}

impl Work {
    pub fn new(config: Config, boot_id: String, rng: StdRng, now: Now) -> Self {
        let mut work = Self {
            config,
            boot_id,
            rng,
            lanes: Default::default(),
            next_collection: None,
            winding_down: false,
        };
        work.schedule_collection(now);
        work
    }

    pub fn wind_down(&mut self) {
        (self.winding_down, self.next_collection) = (true, None);
    }

    fn schedule_collection(&mut self, now: Now) {
        let jitter = self.rng.random_range(0.8..1.2);
        self.next_collection =
            self.config.collection_interval().map(|interval| now.uptime + interval.mul_f64(jitter));
    }

    pub fn collect_soon(&mut self, now: Now) {
        let soon = now.uptime + CATCH_UP_SPREAD.mul_f64(self.rng.random());
        self.next_collection = self.next_collection.map(|planned| planned.min(soon));
    }

    pub fn wake_at(&self) -> Option<Duration> {
        let reboots = self.lanes.iter().flatten().filter(|run| matches!(run.stage, Stage::AwaitingReboot(_)));
        let collection = self.next_collection.filter(|_| self.lanes[Lane::Collect as usize].is_none());
        reboots.filter_map(|run| run.reboot_by).chain(collection).min()
    }

    pub fn note_ending(&mut self, lane: Lane, Ending { outcome, was_killed }: Ending) {
        let Some(run) = &mut self.lanes[lane as usize] else { return };
        run.stage = if run.reboot_by.is_some() && (was_killed || outcome.state == Verdict::Done) {
            let reason = Some("the command ended, but the device did not reboot within its timeout".into());
            Stage::AwaitingReboot(Outcome { state: Verdict::Failed, reason, ..outcome })
        } else {
            Stage::Ended(outcome)
        };
    }

    /// Records what has ended and starts what may start. Without `clocks`, timeouts cannot be judged yet.
    pub fn advance(
        &mut self,
        store: &mut Store,
        clocks: Option<Clocks>,
        now: Now,
        outputs: &mut VecDeque<Output>,
    ) -> rusqlite::Result<()> {
        for lane in Lane::ALL {
            loop {
                if let Some(Run { ids, action, reboot_by, stage }) = &self.lanes[lane as usize] {
                    let outcome = match stage {
                        Stage::Ended(outcome) => outcome,
                        Stage::AwaitingReboot(outcome) if reboot_by.is_some_and(|by| by <= now.uptime) => {
                            outcome
                        }
                        _ => break,
                    };
                    store.finish(ids, outcome)?;
                    outputs.push_back(Output::Event(Event::Finished {
                        ids: ids.clone(),
                        action,
                        outcome: outcome.clone(),
                    }));
                    self.lanes[lane as usize] = None;
                }
                self.lanes[lane as usize] = match lane {
                    _ if self.winding_down => None,
                    Lane::Collect => self.next_collect(store, now, outputs)?,
                    _ => self.next_in_lane(lane, store, clocks, now, outputs)?,
                };
                if self.lanes[lane as usize].is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// One collection serves every trigger that came before it starts.
    fn next_collect(
        &mut self,
        store: &Store,
        now: Now,
        outputs: &mut VecDeque<Output>,
    ) -> rusqlite::Result<Option<Run>> {
        let mut entries = store.entries(Lane::Collect, MAX_UNFINISHED)?;
        let ids = entries.iter().map(|entry| entry.id).collect();
        let instruction = match entries.pop() {
            Some(latest) => latest.instruction,
            None if self.next_collection.is_some_and(|at| at <= now.uptime) => {
                Instruction { action: Action::CollectNow, created: now.wall, ttl: Ttl::DEFAULT }
            }
            None => return Ok(None),
        };
        self.schedule_collection(now);
        Ok(Some(self.start(ids, instruction, now, outputs)))
    }

    fn next_in_lane(
        &self,
        lane: Lane,
        store: &Store,
        clocks: Option<Clocks>,
        now: Now,
        outputs: &mut VecDeque<Output>,
    ) -> rusqlite::Result<Option<Run>> {
        let Some(Entry { id, expires, instruction, boot_id }) = store.entries(lane, 1)?.pop() else {
            return Ok(None);
        };
        if let Some(boot_id) = &boot_id
            && !instruction.action.is_harmless()
        {
            return Ok(Some(self.interrupted(id, &instruction.action, *boot_id != self.boot_id, now)));
        }
        let Some(clocks) = clocks else { return Ok(None) };
        if let Err(expired) = clocks.check(expires) {
            let outcome = if boot_id.is_some() { cut_short() } else { expired };
            return Ok(Some(Run {
                ids: vec![id],
                action: instruction.action.name(),
                reboot_by: None,
                stage: Stage::Ended(outcome),
            }));
        }
        store.mark_started(id, &self.boot_id)?;
        Ok(Some(self.start(vec![id], instruction, now, outputs)))
    }

    /// An action that was running when the agent last stopped is never run again.
    fn interrupted(&self, id: MessageId, action: &Action, has_rebooted: bool, now: Now) -> Run {
        let (reboot_by, stage) = match self.config.program_for(action) {
            Ok(program) if program.reboots && has_rebooted => (None, Stage::Ended(Outcome::DONE)),
            Ok(program) if program.reboots => {
                let waited = show_duration(program.timeout);
                let reason = format!("the agent restarted, but the device did not reboot within {waited}");
                (
                    Some(now.uptime + program.timeout),
                    Stage::AwaitingReboot(Outcome::because(Verdict::Failed, reason)),
                )
            }
            _ => (None, Stage::Ended(cut_short())),
        };
        Run { ids: vec![id], action: action.name(), reboot_by, stage }
    }

    fn start(
        &self,
        ids: Vec<MessageId>,
        instruction: Instruction,
        now: Now,
        outputs: &mut VecDeque<Output>,
    ) -> Run {
        let (action, lane) = (instruction.action.name(), Lane::of(&instruction.action));
        match self.config.program_for(&instruction.action) {
            Ok(program) => {
                let reboot_by = program.reboots.then(|| now.uptime + program.timeout);
                outputs.push_back(Output::Event(Event::Started { ids: ids.clone(), action }));
                outputs.push_back(Output::Start(Job { lane, program, instruction }));
                Run { ids, action, reboot_by, stage: Stage::Running }
            }
            Err(missing) => Run {
                ids,
                action,
                reboot_by: None,
                stage: Stage::Ended(Outcome::because(Verdict::Failed, missing)),
            },
        }
    }
}

fn cut_short() -> Outcome {
    Outcome::because(Verdict::Unconfirmed, "the agent stopped while it ran; it will not be run again")
}
