//! What runs when, and what its ending means.

use std::collections::VecDeque;
use std::time::Duration;

use beckon_proto::manifest::Series;
use beckon_proto::text::show_duration;
use beckon_proto::{Action, Instruction, MessageId, Now, Outcome, Timestamp, Ttl, Verdict};
use rand::rngs::StdRng;

use super::clocks::Clocks;
use super::schedule::Schedule;
use super::{Ending, Event, Job, Output, Request, Task};
use crate::config::Config;
use crate::state::{Entry, Lane, Part, Store};
use beckon_link::error::LinkError;

/// A timed instruction is marked as started this early, so that a slow memory card does not delay it.
const LEAD: Duration = Duration::from_millis(250);
/// Short, since a collection that was asked for may be waiting behind it.
const UNASKED_PATIENCE: Duration = Duration::from_secs(10);
/// Later than this, its outcome says so.
const NOTICEABLY_LATE: Duration = Duration::from_millis(20);
/// The most triggers that one collection serves.
const MAX_TRIGGERS: u32 = 1000;

/// What the clocks are good for at present.
#[derive(Clone, Copy)]
pub enum Judgement {
    None,
    /// No relay has been heard since the start.
    SetTimesOnly(Clocks),
    Full(Clocks),
}

/// What a lane is doing, and for which instructions.
struct Run {
    ids: Vec<MessageId>,
    action: &'static str,
    /// For a program that reboots: when to stop expecting that.
    reboot_by: Option<Duration>,
    late_by: Duration,
    stage: Stage,
}

enum Stage {
    Running,
    /// This is the outcome if the device is still up at `reboot_by`.
    AwaitingReboot(Outcome),
    /// Not yet on disk.
    Ended(Outcome),
}

impl Run {
    fn new(ids: Vec<MessageId>, action: &Action, stage: Stage) -> Self {
        Self { ids, action: action.name(), reboot_by: None, late_by: Duration::ZERO, stage }
    }
}

/// What one pass over the lanes works with.
struct Pass<'a> {
    store: &'a mut Store,
    judgement: Judgement,
    now: Now,
    outputs: &'a mut VecDeque<Output>,
}

impl Pass<'_> {
    fn time(&self) -> Option<Timestamp> {
        match self.judgement {
            Judgement::None => None,
            Judgement::SetTimesOnly(clocks) | Judgement::Full(clocks) => Some(clocks.time()),
        }
    }

    fn clocks_for(&self, instruction: &Instruction) -> Option<Clocks> {
        match self.judgement {
            Judgement::Full(clocks) => Some(clocks),
            Judgement::SetTimesOnly(clocks) => instruction.act_at.map(|_| clocks),
            Judgement::None => None,
        }
    }

    fn due(&self, lane: Lane, limit: u32) -> rusqlite::Result<Vec<Entry>> {
        self.store.entries(lane, self.time().map_or(Timestamp(i64::MIN), |time| time + LEAD), limit)
    }

    fn request_for(&self, entries: &[Entry]) -> rusqlite::Result<Request> {
        let (last_command_succeeded, trust) = (self.store.last_command_succeeded()?, self.store.trust()?);
        let mut request = Request {
            was_asked_for: !entries.is_empty(),
            last_command_succeeded,
            trust,
            ..Request::default()
        };
        entries.iter().for_each(|entry| request.add(&entry.instruction.action));
        Ok(request)
    }
}

pub struct Work {
    config: Config,
    boot_id: String,
    lanes: [Option<Run>; 3],
    schedule: Schedule,
    /// The uptime at which the next timed instruction is due.
    next_act: Option<Duration>,
    collection_trouble: Option<LinkError>,
    /// Why the last collection failed, if it did. Unasked ones that fail likewise are not printed.
    known_failure: Option<String>,
    winding_down: bool,
}

impl Work {
    pub fn new(config: Config, boot_id: String, rng: StdRng, now: Now) -> Self {
        let (schedule, lanes) = (Schedule::new(&config, rng, now), Default::default());
        Self {
            config,
            boot_id,
            lanes,
            schedule,
            next_act: None,
            collection_trouble: None,
            known_failure: None,
            winding_down: false,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn reconfigure(&mut self, config: Config, now: Now) {
        if !self.winding_down {
            self.schedule.plan(&config, now);
        }
        self.config = config;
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
        reboots.filter_map(|run| run.reboot_by).chain(collection).chain(self.next_act).min()
    }

    pub fn note_ending(&mut self, lane: Lane, ending: Ending, now: Now) {
        if lane == Lane::Collect {
            self.schedule.note_ending(&ending, now);
            self.collection_trouble.clone_from(&ending.trouble);
        }
        let Ending { mut outcome, was_killed, .. } = ending;
        let Some(run) = &mut self.lanes[lane as usize] else { return };
        if run.late_by > NOTICEABLY_LATE {
            outcome.reason.get_or_insert_with(|| format!("it started {} late", show_duration(run.late_by)));
        }
        run.stage = if run.reboot_by.is_some() && (was_killed || outcome.state == Verdict::Done) {
            let reason = Some("the command ended, but the device did not reboot within its timeout".into());
            Stage::AwaitingReboot(Outcome { state: Verdict::Failed, reason, ..outcome })
        } else {
            Stage::Ended(outcome)
        };
    }

    /// Records what has ended, and starts what may start.
    pub fn advance(
        &mut self,
        store: &mut Store,
        judgement: Judgement,
        now: Now,
        outputs: &mut VecDeque<Output>,
    ) -> rusqlite::Result<()> {
        let pass = &mut Pass { store, judgement, now, outputs };
        for lane in Lane::ALL {
            while self.clear(lane, pass)? && !self.winding_down {
                let next = if lane == Lane::Collect {
                    self.next_collection(pass)?
                } else {
                    self.next_in(lane, pass)?
                };
                let Some(run) = next else { break };
                self.lanes[lane as usize] = Some(run);
            }
        }
        let horizon = pass.time().map(|time| time + LEAD);
        let next = horizon.map_or(Ok(None), |horizon| pass.store.next_act(horizon))?;
        self.next_act = next.zip(horizon).map(|(at, horizon)| now.uptime + at.since(horizon));
        Ok(())
    }

    /// Records the lane's outcome if it has one, and returns whether the lane is free.
    fn clear(&mut self, lane: Lane, pass: &mut Pass<'_>) -> rusqlite::Result<bool> {
        let Some(Run { ids, action, reboot_by, stage, .. }) = &self.lanes[lane as usize] else {
            return Ok(true);
        };
        let outcome = match stage {
            Stage::Ended(outcome) => outcome,
            Stage::AwaitingReboot(outcome) if reboot_by.is_some_and(|by| by <= pass.now.uptime) => outcome,
            _ => return Ok(false),
        };
        pass.store.finish(lane, ids, outcome)?;
        let mut is_news = !ids.is_empty();
        match lane {
            Lane::Collect => {
                pass.store.set_trouble(Part::Collection, self.collection_trouble.as_ref())?;
                let failure = outcome.reason.clone().filter(|_| outcome.state != Verdict::Done);
                is_news |= failure.is_none() || failure != self.known_failure;
                self.known_failure = failure;
            }
            // A Xibo CMS hears of a command's result in the next collection.
            Lane::Command if self.config.xibo().is_some() => self.schedule.within(Duration::ZERO, pass.now),
            _ => {}
        }
        pass.outputs.extend(
            is_news.then(|| {
                Output::Event(Event::Finished { ids: ids.clone(), action, outcome: outcome.clone() })
            }),
        );
        self.lanes[lane as usize] = None;
        Ok(true)
    }

    /// One collection serves every trigger that came before it starts.
    fn next_collection(&mut self, pass: &mut Pass<'_>) -> rusqlite::Result<Option<Run>> {
        let mut entries = pass.due(Lane::Collect, MAX_TRIGGERS)?;
        // They share one outcome, which could not be true of two folders.
        let series = entries.first().and_then(series_of);
        entries.retain(|entry| series_of(entry) == series);
        if entries.is_empty() && self.schedule.next().is_none_or(|at| at > pass.now.uptime) {
            return Ok(None);
        }
        let request = pass.request_for(&entries)?;
        let action = Action::CollectNow { content_version: request.least_version, content_series: series };
        let instruction = match entries.first() {
            Some(first) => Instruction { action, ..first.instruction },
            None => Instruction::new(action, pass.now.wall, Ttl::DEFAULT),
        };
        pass.store.mark_started(&entries, &self.boot_id)?;
        self.schedule.note_start();
        Ok(Some(self.start(Lane::Collect, &entries, instruction, request, pass)))
    }

    fn next_in(&self, lane: Lane, pass: &mut Pass<'_>) -> rusqlite::Result<Option<Run>> {
        let entries = pass.due(lane, 1)?;
        let Some(Entry { id, expires, instruction, boot_id }) = entries.first() else { return Ok(None) };
        if let Some(boot_id) = boot_id.as_ref().filter(|_| !instruction.action.is_harmless()) {
            return Ok(Some(self.interrupted(*id, &instruction.action, *boot_id != self.boot_id, pass.now)));
        }
        let Some(clocks) = pass.clocks_for(instruction) else { return Ok(None) };
        if let Err(expired) = clocks.check(*expires) {
            let outcome = if boot_id.is_some() { cut_short() } else { expired };
            return Ok(Some(Run::new(vec![*id], &instruction.action, Stage::Ended(outcome))));
        }
        let request = pass.request_for(&entries)?;
        pass.store.mark_started(&entries, &self.boot_id)?;
        Ok(Some(self.start(lane, &entries, instruction.clone(), request, pass)))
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
        Run { reboot_by, ..Run::new(vec![id], action, stage) }
    }

    fn start(
        &self,
        lane: Lane,
        entries: &[Entry],
        instruction: Instruction,
        request: Request,
        pass: &mut Pass<'_>,
    ) -> Run {
        let mut run =
            Run::new(entries.iter().map(|entry| entry.id).collect(), &instruction.action, Stage::Running);
        let task = match Task::choose(&instruction.action, request, &self.config) {
            Ok(task) => task,
            Err(missing) => {
                return Run { stage: Stage::Ended(Outcome::because(Verdict::Failed, missing)), ..run };
            }
        };
        let mut start_at = pass.now.uptime;
        if let Some((at, time)) = instruction.act_at.zip(pass.time()) {
            (start_at, run.late_by) = (start_at + at.since(time), time.since(at));
        }
        if let Task::Handle(handler) = &task {
            run.reboot_by = handler.reboots.then(|| start_at + handler.timeout);
        }
        let expires = entries.iter().map(|entry| entry.expires).max();
        let time_left =
            expires.zip(pass.time()).map_or(UNASKED_PATIENCE, |(expires, time)| expires.since(time));
        if !entries.is_empty() || self.known_failure.is_none() {
            pass.outputs
                .push_back(Output::Event(Event::Started { ids: run.ids.clone(), action: run.action }));
        }
        let job = Job { lane, task, id: run.ids.last().copied(), instruction, time_left, start_at };
        pass.outputs.push_back(Output::Start(Box::new(job)));
        run
    }
}

fn series_of(entry: &Entry) -> Option<Series> {
    if let Action::CollectNow { content_series, .. } = entry.instruction.action {
        content_series
    } else {
        None
    }
}

fn cut_short() -> Outcome {
    Outcome::because(Verdict::Unconfirmed, "the agent stopped while it ran; it will not be run again")
}
