//! Everything that the agent decides: link, then guard, then act.
//!
//! A message goes through `link_events` to `intake`, where the `guard` judges it and the ledger stores it.
//! The `scheduler` makes a [`Job`] of it, and the `reporter` sends the result back.
//! A standing instruction goes from the guard through `standing` to the `slots`, which keep it applied.

mod clocks;
mod collection_timer;
mod config_trial;
mod configuration;
mod event;
mod guard;
mod intake;
mod interface;
mod job;
mod keys;
mod link_events;
mod reporter;
mod scheduler;
mod slots;
mod standing;
mod timekeeping;
mod uploads;

use std::collections::VecDeque;
use std::time::Duration;

use beckon_agent_config::Config;
use beckon_link::Link;
use beckon_proto::health::Health;
use beckon_proto::invite::Serial;
use beckon_proto::keys::SigningKey;
use beckon_proto::standing::Slot;
use beckon_proto::store::HeldReleases;
use beckon_proto::{MessageId, Now};
use jiff::tz::TimeZone;
use rand::SeedableRng;
use rand::rngs::StdRng;

pub use beckon_link::{TransportCommand, TransportEvent};
pub use clocks::skew_error;
pub use event::AgentEvent;
pub use guard::{Authority, IN_MEMORY};
pub use interface::{Boot, Input, Output, Registered};
pub use job::{Assignment, CollectRequest, Job, JobResult, Task, Worker};

use crate::state::{Lane, Store};
use config_trial::ConfigTrial;
use guard::Guard;
use reporter::Reporter;
use scheduler::Scheduler;
use slots::SlotKeeper;
use uploads::Uploads;

/// How long a relay has, after a start, to withdraw what is due before the device goes by its own clock.
const RELAY_GRACE: Duration = Duration::from_secs(5);
const DISK_RETRY: Duration = Duration::from_secs(2);

/// One display's rules. It reads no clock and does no I/O but for its store. An instruction is on disk before
/// it is acknowledged, and is marked there as started before its [`Job`] comes out, so a crash at any point
/// repeats nothing that is not harmless.
///
/// Give [`Self::handle`] each [`Input`]. After each, and at [`Self::wake_at`], call [`Self::poll`] until it
/// returns nothing, and carry out each [`Output`] in order.
pub struct Device {
    link: Link,
    guard: Guard,
    scheduler: Scheduler,
    slots: SlotKeeper,
    /// When the stored standing instructions are applied, if no relay has said by then whether they still stand.
    apply_slots_by: Duration,
    zone: TimeZone,
    serial: Option<Serial>,
    releases: Option<HeldReleases>,
    /// The last good one, which is empty if there is none.
    pushed_config: String,
    trial: Option<ConfigTrial>,
    reporter: Reporter,
    uploads: Uploads,
    store: Store,
    outputs: VecDeque<Output>,
    /// Whether the relay has refused the repeat of our join, as it does until it is told of the invite again.
    join_was_refused: bool,
    /// Whether a relay has been heard since the start, and has had its chance to withdraw what the ledger holds.
    has_caught_up: bool,
    /// Whether [`RELAY_GRACE`] has passed since the start.
    has_waited_for_relay: bool,
    /// Until a relay is heard: when to look at the device's clock again, since NTP may step it.
    recheck_clock_at: Option<Duration>,
    /// What the relay has withdrawn, until that is on disk.
    withdrawn: Vec<MessageId>,
    /// By the kernel's word.
    pub is_clock_synchronised: bool,
    /// Whether the store may have changed since it was last searched for work and for results.
    needs_advance: bool,
    /// Set while the store cannot be used.
    retry_at: Option<Duration>,
}

impl Device {
    pub fn new(
        store: Store,
        identity: SigningKey,
        authority: Authority,
        config: Config,
        boot: Boot,
        now: Now,
    ) -> Self {
        let Boot { id: boot_id, mut rng, ledger_is_durable, serial, zone, pushed_config } = boot;
        let serial = serial.map(|number| Serial::sign(&identity, number));
        let mut link = Link::new(identity, StdRng::from_rng(&mut rng));
        match &authority {
            Authority::Beckon { trust, .. } => link.cms_key = Some(trust.current()),
            // A Xibo CMS has yet to say where its relay is.
            Authority::Xibo { .. } => link.park(),
        }
        Self {
            link,
            scheduler: Scheduler::new(config, boot_id, StdRng::from_rng(&mut rng), now),
            guard: Guard { authority, rng, ledger_is_durable },
            slots: SlotKeeper::default(),
            apply_slots_by: now.uptime + RELAY_GRACE,
            zone,
            serial,
            releases: None,
            pushed_config,
            trial: None,
            reporter: Reporter::default(),
            uploads: Uploads::default(),
            store,
            outputs: VecDeque::new(),
            join_was_refused: false,
            has_caught_up: false,
            has_waited_for_relay: false,
            recheck_clock_at: Some(now.uptime + RELAY_GRACE),
            withdrawn: Vec::new(),
            is_clock_synchronised: true,
            needs_advance: true,
            retry_at: None,
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn into_store(self) -> Store {
        self.store
    }

    /// Whether a write to the store is waiting for another try.
    pub fn is_held_up(&self) -> bool {
        self.retry_at.is_some()
    }

    /// Says how many addresses the transport takes in turn.
    pub fn set_addresses(&mut self, count: usize) {
        self.link.addresses = count;
    }

    /// For the next answer to a heartbeat.
    pub fn set_health(&mut self, health: Health) {
        self.link.health = Some(Box::new(health.clipped()));
    }

    /// What is running goes on as it was configured.
    pub fn reconfigure(&mut self, config: Config, now: Now) {
        self.scheduler.reconfigure(config, now);
        self.slots.retry_now(|_| true);
        // The library may be another folder now.
        self.slots.apply_again(&Slot::content());
        self.needs_advance = true;
    }

    /// Ends any connection, and makes a new one.
    pub fn reconnect(&mut self, now: Now) {
        self.link.reconnect(now);
    }

    /// Starts nothing more. What is running may still end, and be recorded.
    pub fn wind_down(&mut self) {
        self.scheduler.wind_down();
    }

    pub fn handle(&mut self, input: Input, now: Now) {
        match input {
            Input::Transport(received) => {
                if let Some(event) = self.link.handle(received, now)
                    && let Err(error) = self.on_link_event(event, now)
                {
                    self.on_store_error(&error, now);
                }
            }
            Input::Registered(registered) => self.on_registered(&registered, now),
            Input::Ended(worker, result) => self.on_ended(worker, result, now),
            Input::Library(releases) => {
                self.releases = releases;
                self.needs_advance = true;
            }
            Input::ConfigUnusable(reason) => {
                self.drop_trial(&reason, now);
                self.needs_advance = true;
            }
        }
    }

    fn on_ended(&mut self, worker: Worker, mut result: JobResult, now: Now) {
        self.needs_advance = true;
        if let Some(releases) = result.releases.take() {
            self.releases = Some(releases);
        }
        if result.is_undone {
            // It finishes the undoing, if that has failed too.
            self.scheduler.collect_soon(now);
        }
        match worker {
            Worker::Lane(lane) => {
                // Whoever asks for a collection wants the assigned release now, and not after the back-off.
                if lane == Lane::Collect {
                    self.slots.retry_now(|slot| *slot == Slot::content());
                }
                if let Some((id, file)) = self.scheduler.id_in(lane).zip(result.file.take()) {
                    self.uploads.add(id, file);
                }
                self.scheduler.note_result(lane, result, now);
            }
            Worker::Slot(slot) => match result.config.take().and_then(|text| self.changed_config(text)) {
                Some(text) if self.slots.is_job_current(&slot) => self.begin_trial(text, now),
                _ => self.slots.note_result(&slot, result, now, &mut self.outputs),
            },
        }
    }

    pub fn poll(&mut self, now: Now) -> Option<Output> {
        if self.outputs.is_empty() {
            self.do_what_is_due(now);
        }
        if let Some(command) = self.link.next_command() {
            return Some(Output::Transport(command));
        }
        self.outputs.pop_front()
    }

    /// The uptime at which to poll again, if nothing happens sooner.
    pub fn wake_at(&self) -> Duration {
        let work_at = self.retry_at.or(self.work_due_at()).unwrap_or(Duration::MAX);
        let clock_at = self.recheck_clock_at.unwrap_or(Duration::MAX);
        self.link.wake_at().min(work_at).min(clock_at)
    }

    fn work_due_at(&self) -> Option<Duration> {
        let slots_at = self.slots.wake_at().filter(|_| !self.scheduler.is_winding_down());
        let trial_at = self.trial.as_ref().map(ConfigTrial::ends_at);
        [self.scheduler.wake_at(), slots_at, trial_at].into_iter().flatten().min()
    }

    fn do_what_is_due(&mut self, now: Now) {
        if let Some(event) = self.link.advance(now)
            && let Err(error) = self.on_link_event(event, now)
        {
            self.on_store_error(&error, now);
        }
        let is_due = |at: Duration| at <= now.uptime;
        if self.recheck_clock_at.is_some_and(is_due) {
            self.recheck_clock_at = (!self.has_caught_up).then_some(now.uptime + RELAY_GRACE);
            self.has_waited_for_relay = true;
            self.needs_advance = true;
        }
        let should_advance = match self.retry_at {
            Some(at) => is_due(at),
            None => self.needs_advance || self.work_due_at().is_some_and(is_due),
        };
        if should_advance {
            match self.advance(now) {
                Ok(()) => self.retry_at = None,
                Err(error) => self.on_store_error(&error, now),
            }
        }
    }

    fn advance(&mut self, now: Now) -> rusqlite::Result<()> {
        // If its write fails, the slots still get their turn.
        let trial = self.advance_trial(now);
        self.advance_slots(now)?;
        trial?;
        // Before the lanes, so that nothing starts that the relay has taken back.
        self.save_withdrawals()?;
        let clock_trust = self.clock_trust(now)?;
        self.scheduler.advance(&mut self.store, clock_trust, now, &mut self.outputs)?;
        if self.link.takes_reports() {
            self.reporter.send_report(self.agent_report(), &mut self.link);
        }
        self.uploads.send_next(&mut self.link);
        self.reporter.send_new(&self.store, &mut self.uploads, &mut self.link)?;
        self.needs_advance = false;
        Ok(())
    }

    fn on_registered(&mut self, registered: &Registered, now: Now) {
        let Authority::Xibo { takes_unsealed, .. } = &mut self.guard.authority else { return };
        *takes_unsealed = registered.takes_unsealed;
        if let Some(time) = registered.cms_time {
            self.link.note_relay_time(time, now);
        }
        if registered.has_moved {
            self.link.reconnect(now);
        }
    }

    /// Tells the relay and plans another try. Only the first error of a run of them is printed.
    fn on_store_error(&mut self, error: &rusqlite::Error, now: Now) {
        let reason = format!("cannot use the agent's state: {error}");
        self.link.set_fault(Some(reason.clone()), now);
        if self.retry_at.is_none() {
            self.emit(AgentEvent::Fault { reason });
        }
        self.retry_at = Some(now.uptime + DISK_RETRY);
    }

    fn emit(&mut self, event: AgentEvent) {
        self.outputs.push_back(Output::Event(event));
    }
}
