//! Starting each slot's jobs, trying failed ones again, and knowing how each slot stands.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use beckon_agent_config::Config;
use beckon_proto::standing::{Application, Slot, SlotReport, Standing};
use beckon_proto::text::clip;
use beckon_proto::{Action, Instruction, Now, Outcome, Timestamp, Ttl, Verdict};
use beckon_sys::Backoff;
use jiff::tz::TimeZone;

use super::plan::{Plan, Step, Turn, plan};
use crate::device::{AgentEvent, Assignment, CollectRequest, Job, JobResult, Output, Task, Worker};
use crate::state::Store;

const RETRIES: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_mins(5));
/// How long one try waits for a player that is not listening. A slot's next instruction waits behind it.
const TRY_FOR: Duration = Duration::from_secs(5);
/// How often the clock is looked at while something depends on it, since it may be set or stepped.
const CLOCK_CHECK: Duration = Duration::from_secs(30);
const MISSING_CLOCK_CHECK: Duration = Duration::from_secs(2);
/// How long a stored instruction is held back once the relay has said that it has a later one.
const WAIT_FOR_SUCCESSOR: Duration = Duration::from_secs(30);
const NO_CLOCK: &str = "the device's clock is not synchronised, and no relay has given the time";

/// What one pass over the slots works with.
pub struct SlotContext<'a> {
    pub config: &'a Config,
    /// The last good one, which is empty if there is none.
    pub pushed_config: &'a str,
    pub zone: &'a TimeZone,
    /// Absent if no clock can be trusted.
    pub time: Option<Timestamp>,
    pub now: Now,
    pub request: CollectRequest,
    pub outputs: &'a mut VecDeque<Output>,
}

struct KeptSlot {
    standing: Standing,
    state: Application,
    reason: Option<String>,
    /// What its sender is to be told, once there is anything.
    outcome: Option<Outcome>,
    is_saved: bool,
    /// Set for one that was stored before this start. The relay may be about to replace it.
    held_back_until: Option<Duration>,
    last_turn: Option<Turn>,
    last_action: Option<Action>,
    /// Set if what it did may not hold any more, as when an older slot has changed the layout since.
    is_due_again: bool,
    retry_at: Option<Duration>,
    retries: Backoff,
    /// Set once it has failed and been undone. It is then never tried again.
    is_undone: bool,
    /// Set for its job to see, once the slot holds something else.
    is_replaced: Arc<AtomicBool>,
}

impl Drop for KeptSlot {
    fn drop(&mut self) {
        self.is_replaced.store(true, Ordering::Relaxed);
    }
}

impl KeptSlot {
    fn new(standing: Standing, held_back_until: Option<Duration>) -> Self {
        Self {
            standing,
            state: Application::Applying,
            reason: None,
            outcome: None,
            is_saved: true,
            held_back_until,
            last_turn: None,
            last_action: None,
            is_due_again: false,
            retry_at: None,
            retries: RETRIES,
            is_undone: false,
            is_replaced: Arc::default(),
        }
    }

    fn settle(
        &mut self,
        state: Application,
        outcome: Option<Outcome>,
        reason: Option<String>,
        outputs: &mut VecDeque<Output>,
    ) {
        if (state, &reason) != (self.state, &self.reason) {
            let event = AgentEvent::Slot { slot: self.standing.slot.clone(), state, reason: reason.clone() };
            outputs.push_back(Output::Event(event));
            self.is_saved = false;
        }
        self.state = state;
        self.reason = reason;
        self.outcome = outcome;
    }

    /// For a slot that has nothing to apply at present.
    fn rest(&mut self, state: Application, outcome: Option<Outcome>, context: &mut SlotContext<'_>) {
        let reason = match &outcome {
            Some(outcome) => outcome.reason.clone(),
            None => Some(NO_CLOCK.into()),
        };
        self.last_turn = None;
        self.last_action = None;
        self.retry_at = None;
        self.settle(state, outcome, reason, context.outputs);
    }

    fn note_result(&mut self, result: JobResult, now: Now, outputs: &mut VecDeque<Output>) {
        if result.outcome.state == Verdict::Done {
            self.retry_at = None;
            let reason = result.outcome.reason.clone();
            return self.settle(Application::Applied, Some(result.outcome), reason, outputs);
        }
        self.is_undone = result.is_undone;
        self.retry_at = Some(now.uptime + self.retries.next_pause());
        let cause = clip(result.cause(), Outcome::MAX_REASON_BYTES);
        self.settle(Application::Failed, Some(result.outcome), Some(cause), outputs);
    }

    /// Returns the job to start, if any, and the uptime at which to look again.
    fn advance(&mut self, context: &mut SlotContext<'_>) -> (Option<Job>, Option<Duration>) {
        let now = context.now.uptime;
        if self.held_back_until.is_some_and(|until| now < until) {
            return (None, self.held_back_until);
        }
        self.held_back_until = None;
        if self.is_undone {
            return (None, None);
        }
        let rejected = |reason: &str| Some(Outcome::because(Verdict::Rejected, reason));
        let has_pushed_config = !context.pushed_config.is_empty();
        let (step, turn, changes_at) = match plan(
            &self.standing,
            context.config,
            has_pushed_config,
            context.zone,
            context.time,
            self.last_turn,
        ) {
            Plan::Apply { step, turn, changes_at } => (step, turn, changes_at),
            Plan::NeedsClock => {
                self.rest(Application::Waiting, None, context);
                return (None, Some(now + MISSING_CLOCK_CHECK));
            }
            other => {
                match other {
                    Plan::Refused(reason) => self.rest(Application::Rejected, rejected(&reason), context),
                    Plan::HasEnded => {
                        self.rest(Application::Empty, rejected("expired: its time has ended"), context)
                    }
                    _ => self.rest(Application::Empty, Some(Outcome::DONE), context),
                }
                return (None, None);
            }
        };
        let is_new_turn = self.last_turn != Some(turn);
        if is_new_turn {
            self.last_turn = Some(turn);
            self.retries.reset();
            self.state = Application::Applying;
            self.reason = None;
        }
        let is_due_again = std::mem::take(&mut self.is_due_again);
        if (is_new_turn || is_due_again || self.retry_at.is_some_and(|at| at <= now))
            && let Some(job) = self.begin(step, context)
        {
            return (Some(job), None);
        }
        let clock_at = changes_at.zip(context.time).map(|(at, time)| now + at.since(time).min(CLOCK_CHECK));
        (None, [self.retry_at, clock_at].into_iter().flatten().min())
    }

    fn begin(&mut self, step: Step, context: &mut SlotContext<'_>) -> Option<Job> {
        let mut request = context.request.clone();
        let (name, action, task) = match step {
            Step::Act(action) => {
                request.add(&action);
                let task = Task::choose(&action, request, context.config);
                (action.name(), action, task)
            }
            Step::Switch(release) => {
                request.assignment = Some(Assignment { release, is_replaced: self.is_replaced.clone() });
                ("release", Action::COLLECT_NOW, Ok(Task::Collect(request)))
            }
            Step::Configure(pushed) => {
                let last_good = context.pushed_config.into();
                ("config", Action::COLLECT_NOW, Ok(Task::Configure { pushed, last_good }))
            }
        };
        let task = match task {
            Ok(task) => task,
            Err(missing) => {
                let failure = Outcome::because(Verdict::Failed, missing);
                self.note_result(failure.into(), context.now, context.outputs);
                return None;
            }
        };
        let slot = self.standing.slot.clone();
        let event = AgentEvent::Applying { slot: slot.clone(), version: self.standing.version, action: name };
        context.outputs.push_back(Output::Event(event));
        self.last_action = Some(action.clone());
        let instruction = Instruction::new(action, context.time.unwrap_or(context.now.wall), Ttl::DEFAULT);
        let start_at = context.now.uptime;
        Some(Job { worker: Worker::Slot(slot), task, id: None, instruction, time_left: TRY_FOR, start_at })
    }
}

/// Each slot runs one job at a time, and waits for nothing else. It applies its instruction again at each start.
#[derive(Default)]
pub struct SlotKeeper {
    /// In the order in which they came.
    slots: Vec<KeptSlot>,
    /// The slots that have a job, and whether that is still for what the slot holds.
    running: BTreeMap<Slot, bool>,
    is_loaded: bool,
    wake_at: Option<Duration>,
}

impl SlotKeeper {
    /// Call it before anything else. It reads the store only once. The stored instructions are applied at the
    /// uptime `apply_by`, unless the relay speaks sooner.
    pub fn load(&mut self, store: &Store, apply_by: Duration) -> rusqlite::Result<()> {
        if !self.is_loaded {
            for stored in store.slots()? {
                let mut kept = KeptSlot::new(stored.standing, Some(apply_by));
                if stored.is_undone {
                    kept.is_undone = true;
                    kept.outcome =
                        stored.reason.as_ref().map(|reason| Outcome::because(Verdict::Failed, reason));
                }
                if stored.state == Application::Empty || stored.is_undone {
                    kept.state = stored.state;
                    kept.reason = stored.reason;
                    kept.is_saved = false;
                }
                self.slots.push(kept);
            }
            self.is_loaded = true;
        }
        Ok(())
    }

    fn find(&mut self, slot: &Slot) -> Option<&mut KeptSlot> {
        self.slots.iter_mut().find(|kept| kept.standing.slot == *slot)
    }

    /// For an instruction that the store has just taken.
    pub fn replace(&mut self, standing: Standing, store: &Store) -> rusqlite::Result<()> {
        if let Some(is_current) = self.running.get_mut(&standing.slot) {
            *is_current = false;
        }
        self.slots.retain(|kept| kept.standing.slot != standing.slot);
        self.slots.push(KeptSlot::new(standing, None));
        // It may have forgotten an empty slot to make room.
        let stored = store.slots()?;
        self.slots.retain(|kept| stored.iter().any(|stored| stored.standing.slot == kept.standing.slot));
        Ok(())
    }

    /// For an instruction that brings nothing new. Its sender gets the last outcome.
    pub fn repeat(&mut self, standing: &Standing) {
        let Some(kept) = self.find(&standing.slot) else { return };
        kept.standing.version = standing.version;
        kept.held_back_until = None;
        kept.is_saved = false;
    }

    pub fn forget_all(&mut self) {
        self.slots.clear();
        self.running.values_mut().for_each(|is_current| *is_current = false);
    }

    /// The relay has a later version of the `outdated` slots, and of no others.
    pub fn hear_from_relay(&mut self, outdated: &[Slot], now: Now) {
        for kept in self.slots.iter_mut().filter(|kept| kept.held_back_until.is_some()) {
            kept.held_back_until =
                outdated.contains(&kept.standing.slot).then_some(now.uptime + WAIT_FOR_SUCCESSOR);
        }
    }

    /// Ends the back-off of these slots, since something has happened that may be the cure.
    pub fn retry_now(&mut self, is_chosen: impl Fn(&Slot) -> bool) {
        for kept in self.slots.iter_mut().filter(|kept| is_chosen(&kept.standing.slot)) {
            kept.retry_at = kept.retry_at.map(|_| Duration::ZERO);
        }
    }

    /// Whether or not it has failed.
    pub fn apply_again(&mut self, slot: &Slot) {
        if let Some(kept) = self.find(slot) {
            kept.is_due_again = true;
        }
    }

    /// Whether the slot's job is for what it still holds.
    pub fn is_job_current(&self, slot: &Slot) -> bool {
        self.running.get(slot) == Some(&true)
    }

    pub fn note_result(&mut self, slot: &Slot, result: JobResult, now: Now, outputs: &mut VecDeque<Output>) {
        let is_current = self.running.remove(slot) == Some(true);
        let Some(kept) = self.find(slot).filter(|_| is_current) else { return };
        kept.note_result(result, now, outputs);
        let changes_layout =
            matches!(kept.last_action, Some(Action::ChangeLayout { .. } | Action::RevertToSchedule));
        if changes_layout && kept.state == Application::Applied {
            let rule = kept.standing.version.rule;
            self.cover_layouts_after(rule);
        }
    }

    /// Slots do not wait for each other, so a menu may end up over a later alarm. The alarm is then applied again.
    fn cover_layouts_after(&mut self, rule: i64) {
        for kept in self.slots.iter_mut().filter(|kept| kept.standing.version.rule > rule) {
            kept.is_due_again |= matches!(kept.last_action, Some(Action::ChangeLayout { .. }));
        }
    }

    /// It writes nothing, so a full disk stops no alarm.
    pub fn start_what_is_due(&mut self, context: &mut SlotContext<'_>) {
        self.wake_at = None;
        for kept in &mut self.slots {
            if self.running.contains_key(&kept.standing.slot) {
                continue;
            }
            let (job, wake_at) = kept.advance(context);
            self.wake_at = [self.wake_at, wake_at].into_iter().flatten().min();
            if let Some(job) = job {
                self.running.insert(kept.standing.slot.clone(), true);
                context.outputs.push_back(Output::Start(Box::new(job)));
            }
        }
    }

    pub fn save(&mut self, store: &mut Store) -> rusqlite::Result<()> {
        for kept in self.slots.iter_mut().filter(|kept| !kept.is_saved) {
            store.note_application(
                &kept.standing.slot,
                kept.state,
                kept.reason.as_deref(),
                kept.outcome.as_ref(),
                kept.is_undone,
            )?;
            kept.is_saved = true;
        }
        Ok(())
    }

    pub fn wake_at(&self) -> Option<Duration> {
        self.wake_at
    }

    pub fn report(&self) -> Vec<SlotReport> {
        let report = |kept: &KeptSlot| SlotReport {
            slot: kept.standing.slot.clone(),
            version: kept.standing.version,
            state: kept.state,
            reason: kept.reason.clone(),
        };
        self.slots.iter().map(report).collect()
    }
}
