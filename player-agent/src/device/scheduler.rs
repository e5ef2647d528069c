//! What runs when, and what its result means.

use std::collections::VecDeque;
use std::time::Duration;

use beckon_agent_config::{Config, Handler};
use beckon_link::error::LinkError;
use beckon_proto::manifest::Series;
use beckon_proto::text::show_duration;
use beckon_proto::{Action, Instruction, MessageId, Now, Outcome, Timestamp, Ttl, Verdict};
use rand::rngs::StdRng;

use super::clocks::{ClockTrust, Clocks};
use super::collection_timer::CollectionTimer;
use super::{AgentEvent, CollectRequest, Job, JobResult, Output, Task, Worker};
use crate::state::{Component, Lane, LedgerEntry, Store, VERSION};

/// A timed instruction is marked as started this early, so that a slow memory card does not delay it.
const LEAD: Duration = Duration::from_millis(250);
/// Short, since a collection that was asked for may be waiting behind it.
const UNASKED_TIME_LIMIT: Duration = Duration::from_secs(10);
/// Later than this, its outcome says so.
const NOTICEABLY_LATE: Duration = Duration::from_millis(20);
/// The most triggers that one collection serves.
const MAX_TRIGGERS: u32 = 1000;

/// The code of the command that has the package manager replace the agent, which ends it.
const UPGRADE: &str = "upgrade";

/// What a lane is doing, and for which instructions.
struct LaneRun {
    ids: Vec<MessageId>,
    action: &'static str,
    /// For a program that reboots: when to stop expecting that.
    reboot_by: Option<Duration>,
    late_by: Duration,
    is_upgrade: bool,
    state: RunState,
}

enum RunState {
    Running,
    /// This is the outcome if the device is still up at `reboot_by`.
    AwaitingReboot(Outcome),
    /// Not yet on disk.
    Ended(Outcome),
}

impl LaneRun {
    fn new(ids: Vec<MessageId>, action: &Action, state: RunState) -> Self {
        let is_upgrade =
            matches!(action, Action::CommandAction { command_code } if command_code.as_str() == UPGRADE);
        Self { ids, action: action.name(), reboot_by: None, late_by: Duration::ZERO, is_upgrade, state }
    }
}

/// What one pass over the lanes works with.
struct Pass<'a> {
    store: &'a mut Store,
    clock_trust: ClockTrust,
    now: Now,
    outputs: &'a mut VecDeque<Output>,
}

impl Pass<'_> {
    fn time(&self) -> Option<Timestamp> {
        match self.clock_trust {
            ClockTrust::None => None,
            ClockTrust::SetTimesOnly(clocks) | ClockTrust::Full(clocks) => Some(clocks.time()),
        }
    }

    fn clocks_for(&self, instruction: &Instruction) -> Option<Clocks> {
        match self.clock_trust {
            ClockTrust::Full(clocks) => Some(clocks),
            ClockTrust::SetTimesOnly(clocks) => instruction.act_at.map(|_| clocks),
            ClockTrust::None => None,
        }
    }

    fn due(&self, lane: Lane, limit: u32) -> rusqlite::Result<Vec<LedgerEntry>> {
        // With no clock to go by, nothing that has a set time is due.
        let horizon = self.horizon().unwrap_or(Timestamp(i64::MIN));
        self.store.entries(lane, horizon, limit)
    }

    /// Set times up to this are due.
    fn horizon(&self) -> Option<Timestamp> {
        self.time().map(|time| time + LEAD)
    }

    fn emit(&mut self, event: AgentEvent) {
        self.outputs.push_back(Output::Event(event));
    }

    fn request_for(&self, entries: &[LedgerEntry]) -> rusqlite::Result<CollectRequest> {
        let mut request = CollectRequest {
            was_asked_for: !entries.is_empty(),
            last_command_succeeded: self.store.last_command_succeeded()?,
            trust: self.store.trust()?,
            ..CollectRequest::default()
        };
        for entry in entries {
            request.add(&entry.instruction.action);
        }
        Ok(request)
    }
}

/// Runs the ledger's instructions, one job to a lane. A lane is free again only once its outcome is on disk.
///
/// [`Self::advance`] starts jobs, [`Self::note_result`] takes the end of each, and the next `advance` records it.
pub struct Scheduler {
    config: Config,
    boot_id: String,
    lanes: [Option<LaneRun>; 3],
    collection_timer: CollectionTimer,
    /// The uptime at which the next timed instruction is due.
    next_act: Option<Duration>,
    collection_error: Option<LinkError>,
    /// Why the last collection failed, if it did. Unasked ones that fail likewise are not printed.
    known_failure: Option<String>,
    winding_down: bool,
}

impl Scheduler {
    pub fn new(config: Config, boot_id: String, rng: StdRng, now: Now) -> Self {
        Self {
            collection_timer: CollectionTimer::new(&config, rng, now),
            config,
            boot_id,
            lanes: Default::default(),
            next_act: None,
            collection_error: None,
            known_failure: None,
            winding_down: false,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn reconfigure(&mut self, config: Config, now: Now) {
        if !self.winding_down {
            self.collection_timer.plan(&config, now);
        }
        self.config = config;
    }

    pub fn wind_down(&mut self) {
        self.winding_down = true;
        self.collection_timer.stop();
    }

    pub fn is_winding_down(&self) -> bool {
        self.winding_down
    }

    pub fn collect_soon(&mut self, now: Now) {
        self.collection_timer.soon(now);
    }

    pub fn wake_at(&self) -> Option<Duration> {
        let mut times = vec![self.next_act];
        if self.lanes[Lane::Collect as usize].is_none() {
            times.push(self.collection_timer.next());
        }
        for run in self.lanes.iter().flatten() {
            if let RunState::AwaitingReboot(_) = run.state {
                times.push(run.reboot_by);
            }
        }
        times.into_iter().flatten().min()
    }

    /// Of the instruction that the lane is carrying out.
    pub fn id_in(&self, lane: Lane) -> Option<MessageId> {
        self.lanes[lane as usize].as_ref()?.ids.last().copied()
    }

    pub fn note_result(&mut self, lane: Lane, result: JobResult, now: Now) {
        if lane == Lane::Collect {
            self.collection_timer.note_result(&result, now);
            self.collection_error.clone_from(&result.error);
        }
        let JobResult { mut outcome, was_killed, .. } = result;
        let Some(run) = &mut self.lanes[lane as usize] else { return };
        if run.late_by > NOTICEABLY_LATE {
            outcome.reason.get_or_insert_with(|| format!("it started {} late", show_duration(run.late_by)));
        }
        if run.is_upgrade {
            let cause = outcome.reason.map(|reason| format!("{reason}; ")).unwrap_or_default();
            outcome.reason = Some(format!("{cause}the agent still has version {VERSION}"));
        }
        run.state = if run.reboot_by.is_some() && (was_killed || outcome.state == Verdict::Done) {
            let reason = Some("the command ended, but the device did not reboot within its timeout".into());
            RunState::AwaitingReboot(Outcome { state: Verdict::Failed, reason, ..outcome })
        } else {
            RunState::Ended(outcome)
        };
    }

    /// Records what has ended, and starts what may start.
    pub fn advance(
        &mut self,
        store: &mut Store,
        clock_trust: ClockTrust,
        now: Now,
        outputs: &mut VecDeque<Output>,
    ) -> rusqlite::Result<()> {
        let pass = &mut Pass { store, clock_trust, now, outputs };
        for lane in Lane::ALL {
            while self.record_outcome(lane, pass)? && !self.winding_down {
                let next = if lane == Lane::Collect {
                    self.next_collection(pass)?
                } else {
                    self.next_in(lane, pass)?
                };
                let Some(run) = next else { break };
                self.lanes[lane as usize] = Some(run);
            }
        }
        self.next_act = None;
        if let Some(horizon) = pass.horizon()
            && let Some(at) = pass.store.next_act(horizon)?
        {
            self.next_act = Some(now.uptime + at.since(horizon));
        }
        Ok(())
    }

    /// Records the lane's outcome if it has one, and returns whether the lane is free.
    fn record_outcome(&mut self, lane: Lane, pass: &mut Pass<'_>) -> rusqlite::Result<bool> {
        let Some(LaneRun { ids, action, reboot_by, state, .. }) = &self.lanes[lane as usize] else {
            return Ok(true);
        };
        let outcome = match state {
            RunState::Ended(outcome) => outcome,
            RunState::AwaitingReboot(outcome) if reboot_by.is_some_and(|by| by <= pass.now.uptime) => outcome,
            _ => return Ok(false),
        };
        pass.store.finish(lane, ids, outcome)?;
        let mut is_worth_printing = !ids.is_empty();
        match lane {
            Lane::Collect => {
                pass.store.set_last_error(Component::Collection, self.collection_error.as_ref())?;
                let failure = outcome.reason.clone().filter(|_| outcome.state != Verdict::Done);
                is_worth_printing |= failure.is_none() || failure != self.known_failure;
                self.known_failure = failure;
            }
            // A Xibo CMS hears of a command's result in the next collection.
            Lane::Command if self.config.xibo().is_some() => {
                self.collection_timer.within(Duration::ZERO, pass.now)
            }
            _ => {}
        }
        if is_worth_printing {
            pass.emit(AgentEvent::Finished { ids: ids.clone(), action, outcome: outcome.clone() });
        }
        self.lanes[lane as usize] = None;
        Ok(true)
    }

    /// One collection serves every trigger that came before it starts.
    fn next_collection(&mut self, pass: &mut Pass<'_>) -> rusqlite::Result<Option<LaneRun>> {
        let mut entries = pass.due(Lane::Collect, MAX_TRIGGERS)?;
        // They share one outcome, which could not be true of two folders.
        let series = entries.first().and_then(series_of);
        entries.retain(|entry| series_of(entry) == series);
        if entries.is_empty() && self.collection_timer.next().is_none_or(|at| at > pass.now.uptime) {
            return Ok(None);
        }
        let request = pass.request_for(&entries)?;
        let action = Action::CollectNow { content_version: request.least_version, content_series: series };
        let instruction = match entries.first() {
            Some(first) => Instruction { action, ..first.instruction },
            None => Instruction::new(action, pass.now.wall, Ttl::DEFAULT),
        };
        pass.store.mark_started(&entries, &self.boot_id)?;
        self.collection_timer.note_start();
        Ok(Some(self.start(Lane::Collect, &entries, instruction, request, pass)))
    }

    fn next_in(&self, lane: Lane, pass: &mut Pass<'_>) -> rusqlite::Result<Option<LaneRun>> {
        let entries = pass.due(lane, 1)?;
        let Some(entry) = entries.first() else { return Ok(None) };
        let LedgerEntry { id, expires, instruction, boot_id, .. } = entry;
        if boot_id.is_some() && !instruction.action.is_harmless() {
            return Ok(Some(self.interrupted(entry, pass.now)));
        }
        let Some(clocks) = pass.clocks_for(instruction) else { return Ok(None) };
        if let Err(expired) = clocks.check(*expires) {
            let outcome = if boot_id.is_some() { cut_short() } else { expired };
            return Ok(Some(LaneRun::new(vec![*id], &instruction.action, RunState::Ended(outcome))));
        }
        let request = pass.request_for(&entries)?;
        pass.store.mark_started(&entries, &self.boot_id)?;
        Ok(Some(self.start(lane, &entries, instruction.clone(), request, pass)))
    }

    /// An action that was running when the agent last stopped is never run again.
    fn interrupted(&self, entry: &LedgerEntry, now: Now) -> LaneRun {
        let action = &entry.instruction.action;
        let mut run = LaneRun::new(vec![entry.id], action, RunState::Ended(cut_short()));
        if run.is_upgrade && entry.is_from_other_version {
            let reason = format!("the agent is back with version {VERSION}");
            run.state = RunState::Ended(Outcome::because(Verdict::Done, reason));
            return run;
        }
        let Ok(Handler { reboots: true, timeout, .. }) = self.config.handler_for(action) else { return run };
        if entry.boot_id.as_ref() != Some(&self.boot_id) {
            run.state = RunState::Ended(Outcome::DONE);
        } else {
            let waited = show_duration(timeout);
            let reason = format!("the agent restarted, but the device did not reboot within {waited}");
            run.state = RunState::AwaitingReboot(Outcome::because(Verdict::Failed, reason));
            run.reboot_by = Some(now.uptime + timeout);
        }
        run
    }

    fn start(
        &self,
        lane: Lane,
        entries: &[LedgerEntry],
        instruction: Instruction,
        request: CollectRequest,
        pass: &mut Pass<'_>,
    ) -> LaneRun {
        let mut run = LaneRun::new(
            entries.iter().map(|entry| entry.id).collect(),
            &instruction.action,
            RunState::Running,
        );
        let task = match Task::choose(&instruction.action, request, &self.config) {
            Ok(task) => task,
            Err(missing) => {
                return LaneRun { state: RunState::Ended(Outcome::because(Verdict::Failed, missing)), ..run };
            }
        };
        let mut start_at = pass.now.uptime;
        if let Some(at) = instruction.act_at
            && let Some(time) = pass.time()
        {
            start_at += at.since(time);
            run.late_by = time.since(at);
        }
        if let Task::Handle(handler) = &task {
            run.reboot_by = handler.reboots.then(|| start_at + handler.timeout);
        }
        let expires = entries.iter().map(|entry| entry.expires).max();
        let time_left = match (expires, pass.time()) {
            (Some(expires), Some(time)) => expires.since(time),
            _ => UNASKED_TIME_LIMIT,
        };
        if !entries.is_empty() || self.known_failure.is_none() {
            pass.emit(AgentEvent::Started { ids: run.ids.clone(), action: run.action });
        }
        let job = Job {
            worker: Worker::Lane(lane),
            task,
            id: run.ids.last().copied(),
            instruction,
            time_left,
            start_at,
        };
        pass.outputs.push_back(Output::Start(Box::new(job)));
        run
    }
}

fn series_of(entry: &LedgerEntry) -> Option<Series> {
    if let Action::CollectNow { content_series, .. } = entry.instruction.action {
        content_series
    } else {
        None
    }
}

fn cut_short() -> Outcome {
    Outcome::because(Verdict::Unconfirmed, "the agent stopped while it ran; it will not be run again")
}
