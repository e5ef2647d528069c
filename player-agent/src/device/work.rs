//! Which program runs when, and what its ending means.

use std::collections::VecDeque;
use std::time::Duration;

use beckon_proto::text::show_duration;
use beckon_proto::{Action, Instruction, MessageId, Now, Outcome, Ttl, Verdict};
use rand::rngs::StdRng;

use super::guard::{Clocks, MAX_UNFINISHED};
use super::schedule::Schedule;
use super::{Ending, Event, Job, Output, Request, Task};
use crate::config::Config;
use crate::state::{Entry, Lane, Store};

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
    lanes: [Option<Run>; 3],
    schedule: Schedule,
    winding_down: bool,
}

impl Work {
    pub fn new(config: Config, boot_id: String, rng: StdRng, now: Now) -> Self {
        Self {
            schedule: Schedule::new(&config, rng, now),
            config,
            boot_id,
            lanes: Default::default(),
            winding_down: false,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn wind_down(&mut self) {
        self.winding_down = true;
        self.schedule.stop();
    }

    pub fn collect_soon(&mut self, now: Now) {
        self.schedule.soon(now);
    }

    pub fn wake_at(&self) -> Option<Duration> {
        let reboots = self.lanes.iter().flatten().filter(|run| matches!(run.stage, Stage::AwaitingReboot(_)));
        let collection = self.schedule.next().filter(|_| self.lanes[Lane::Collect as usize].is_none());
        reboots.filter_map(|run| run.reboot_by).chain(collection).min()
    }

    pub fn note_ending(&mut self, lane: Lane, ending: Ending, now: Now) {
        if lane == Lane::Collect {
            self.schedule.note_ending(&ending, now);
        }
        let Ending { outcome, was_killed, .. } = ending;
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
                    store.finish(lane, ids, outcome)?;
                    // A Xibo CMS hears of a command's result in the next collection.
                    if lane == Lane::Command && self.config.xibo().is_some() {
                        self.schedule.within(Duration::ZERO, now);
                    }
                    outputs.push_back(Output::Event(Event::Finished {
                        ids: ids.clone(),
                        action,
                        outcome: outcome.clone(),
                    }));
                    self.lanes[lane as usize] = None;
                }
                self.lanes[lane as usize] = match lane {
                    _ if self.winding_down => None,
                    Lane::Collect => self.next_collect(store, clocks, now, outputs)?,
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
        clocks: Option<Clocks>,
        now: Now,
        outputs: &mut VecDeque<Output>,
    ) -> rusqlite::Result<Option<Run>> {
        let entries = store.entries(Lane::Collect, MAX_UNFINISHED)?;
        if entries.is_empty() && self.schedule.next().is_none_or(|at| at > now.uptime) {
            return Ok(None);
        }
        let mut request = usual_request(store)?;
        entries.iter().for_each(|entry| request.add(&entry.instruction.action));
        let (created, ttl) = entries
            .last()
            .map_or((now.wall, Ttl::DEFAULT), |last| (last.instruction.created, last.instruction.ttl));
        let instruction = Instruction {
            action: Action::CollectNow { content_version: request.least_version },
            created,
            ttl,
        };
        let time_left = clocks.zip(entries.iter().map(|entry| entry.expires).max());
        let time_left =
            time_left.map_or(Ttl::DEFAULT.duration(), |(clocks, expires)| clocks.time_left(expires));
        self.schedule.note_start();
        Ok(Some(self.start(
            (Lane::Collect, entries.iter().map(|entry| entry.id).collect()),
            instruction,
            request,
            time_left,
            now,
            outputs,
        )))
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
        let mut request = usual_request(store)?;
        request.add(&instruction.action);
        store.mark_started(id, &self.boot_id)?;
        Ok(Some(self.start((lane, vec![id]), instruction, request, clocks.time_left(expires), now, outputs)))
    }

    /// An action that was running when the agent last stopped is never run again.
    fn interrupted(&self, id: MessageId, action: &Action, has_rebooted: bool, now: Now) -> Run {
        let (reboot_by, stage) = match self.config.handler_for(action) {
            Ok(handler) if handler.reboots && has_rebooted => (None, Stage::Ended(Outcome::DONE)),
            Ok(handler) if handler.reboots => {
                let waited = show_duration(handler.timeout);
                let reason = format!("the agent restarted, but the device did not reboot within {waited}");
                (
                    Some(now.uptime + handler.timeout),
                    Stage::AwaitingReboot(Outcome::because(Verdict::Failed, reason)),
                )
            }
            _ => (None, Stage::Ended(cut_short())),
        };
        Run { ids: vec![id], action: action.name(), reboot_by, stage }
    }

    fn start(
        &self,
        (lane, ids): (Lane, Vec<MessageId>),
        instruction: Instruction,
        request: Request,
        time_left: Duration,
        now: Now,
        outputs: &mut VecDeque<Output>,
    ) -> Run {
        let action = instruction.action.name();
        match Task::choose(&instruction.action, request, &self.config) {
            Ok(task) => {
                let reboot_by = match &task {
                    Task::Handle(handler) if handler.reboots => Some(now.uptime + handler.timeout),
                    _ => None,
                };
                outputs.push_back(Output::Event(Event::Started { ids: ids.clone(), action }));
                outputs.push_back(Output::Start(Box::new(Job {
                    lane,
                    task,
                    id: ids.last().copied(),
                    instruction,
                    time_left,
                })));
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

fn usual_request(store: &Store) -> rusqlite::Result<Request> {
    Ok(Request { last_command_succeeded: store.last_command_succeeded()?, ..Request::default() })
}

fn cut_short() -> Outcome {
    Outcome::because(Verdict::Unconfirmed, "the agent stopped while it ran; it will not be run again")
}
