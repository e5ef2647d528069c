//! Everything that the agent decides: link, then guard, then act.
//!
//! Give a [`Device`] its [`Input`]s and the time, and carry out the [`Output`]s that it returns.

mod clocks;
mod event;
mod guard;
mod job;
mod keys;
mod schedule;
mod work;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use beckon_link::{Link, LinkEvent};
use beckon_proto::keys::SigningKey;
use beckon_proto::link::Upstream;
use beckon_proto::{Body, Instruction, MessageId, Now, Outcome, Timestamp, Verdict};
use rand::SeedableRng;
use rand::rngs::StdRng;

pub use beckon_link::{TransportCommand, TransportEvent};
pub use event::Event;
pub use guard::{Authority, IN_MEMORY};
pub use job::{Ending, Job, Request, Task};

use crate::config::Config;
use crate::state::{Admission, Lane, Part, Report, Store};
use beckon_link::error::{Kind, LinkError};
use clocks::Clocks;
use guard::Guard;
use work::{Judgement, Work};

/// The most results that may be on their way to the relay at once.
const REPORT_WINDOW: u32 = 64;
/// With this many results undelivered or still to come, new messages are left with the relay.
const MAX_UNREPORTED: u32 = 10_000;
/// A stock XMR holds nothing, so what comes through one is rejected once its lane has this many.
const MAX_IN_LANE: u32 = 10_000;
/// A clock that was further than this from the relay's has no battery, and means nothing after a restart.
const MAX_KEPT_OFFSET: Duration = Duration::from_hours(24);
/// How long a relay has, after a start, to withdraw what is due before the device goes by its own clock.
const FIRST_WORD: Duration = Duration::from_secs(5);
/// Half of the usual timeout.
const WORRYING_SKEW: Duration = Duration::from_secs(60);
const DISK_RETRY: Duration = Duration::from_secs(2);

pub enum Input {
    Transport(TransportEvent),
    Ended(Lane, Ending),
    Registered(Registered),
}

/// What registering with a Xibo CMS means for the link.
pub struct Registered {
    pub cms_time: Option<Timestamp>,
    /// Whether the link should start again, at another address or with another key.
    pub has_moved: bool,
    pub takes_unsealed: bool,
}

#[derive(Debug)]
pub enum Output {
    Transport(TransportCommand),
    /// Run this, then report [`Input::Ended`].
    Start(Box<Job>),
    Event(Event),
    /// Another device has this display's keys. This one must stop using them.
    Twin,
}

pub struct Device {
    link: Link,
    guard: Guard,
    work: Work,
    store: Store,
    outputs: VecDeque<Output>,
    /// Results sent on this connection and not yet confirmed.
    reported: BTreeSet<MessageId>,
    /// The version of the content that the relay was told of on this connection.
    told_version: Option<u64>,
    /// Whether the relay has refused the repeat of our join, as it does until it is told of the invite again.
    join_was_refused: bool,
    /// Whether the store may hold a join that the CMS has not seen.
    may_have_open_join: bool,
    /// Whether a relay has been heard since the start, and has had its chance to withdraw what the ledger holds.
    has_caught_up: bool,
    /// Whether a relay has had its time to be heard.
    has_waited: bool,
    /// Until one is heard: when to look at the device's clock again, since NTP may step it.
    look_at: Option<Duration>,
    /// What the relay has withdrawn, until that is on disk.
    withdrawn: Vec<MessageId>,
    /// By the kernel's word.
    pub is_clock_synchronised: bool,
    /// Whether the store has changed since it was last searched for work and for results.
    stirred: bool,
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
        let Boot { id: boot_id, mut rng, ledger_is_durable } = boot;
        let mut link = Link::new(identity, StdRng::from_rng(&mut rng));
        match &authority {
            Authority::Beckon { trust, .. } => link.cms_key = Some(trust.current()),
            // A Xibo CMS has yet to say where its relay is.
            Authority::Xibo { .. } => link.park(),
        }
        Self {
            link,
            work: Work::new(config, boot_id, StdRng::from_rng(&mut rng), now),
            guard: Guard { authority, rng, ledger_is_durable },
            store,
            outputs: VecDeque::new(),
            reported: BTreeSet::new(),
            told_version: None,
            join_was_refused: false,
            may_have_open_join: true,
            has_caught_up: false,
            has_waited: false,
            look_at: Some(now.uptime + FIRST_WORD),
            withdrawn: Vec::new(),
            is_clock_synchronised: true,
            stirred: true,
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

    /// What is running goes on as it was configured.
    pub fn reconfigure(&mut self, config: Config, now: Now) {
        self.work.reconfigure(config, now);
        self.stirred = true;
    }

    /// Ends any connection, and makes a new one.
    pub fn reconnect(&mut self, now: Now) {
        self.link.start_again(now);
    }

    /// Starts nothing more. What is running may still end, and be recorded.
    pub fn wind_down(&mut self) {
        self.work.wind_down();
    }

    pub fn handle(&mut self, input: Input, now: Now) {
        let result = match input {
            Input::Transport(heard) => self.link.hear(heard, now).map_or(Ok(()), |news| self.take(news, now)),
            Input::Registered(registered) => return self.note_registration(registered, now),
            Input::Ended(lane, ending) => {
                self.work.note_ending(lane, ending, now);
                self.stirred = true;
                Ok(())
            }
        };
        self.survive(result, now);
    }

    fn note_registration(
        &mut self,
        Registered { cms_time, has_moved, takes_unsealed: allowed }: Registered,
        now: Now,
    ) {
        let Authority::Xibo { takes_unsealed, .. } = &mut self.guard.authority else { return };
        *takes_unsealed = allowed;
        cms_time.into_iter().for_each(|time| self.link.note_relay_time(time, now));
        if has_moved {
            self.link.start_again(now);
        }
    }

    pub fn poll(&mut self, now: Now) -> Option<Output> {
        if self.outputs.is_empty() {
            if let Some(news) = self.link.advance(now) {
                let result = self.take(news, now);
                self.survive(result, now);
            }
            let is_due = |at: Duration| at <= now.uptime;
            if self.look_at.is_some_and(is_due) {
                self.look_at = (!self.has_caught_up).then_some(now.uptime + FIRST_WORD);
                (self.has_waited, self.stirred) = (true, true);
            }
            if self.retry_at.map_or(self.stirred || self.work.wake_at().is_some_and(is_due), is_due) {
                let result = self.advance(now);
                self.retry_at.take_if(|_| result.is_ok());
                self.survive(result, now);
            }
        }
        self.link.next_traffic().map(Output::Transport).or_else(|| self.outputs.pop_front())
    }

    /// The uptime at which to poll again, if nothing happens sooner.
    pub fn wake_at(&self) -> Duration {
        let work = self.retry_at.or(self.work.wake_at());
        work.into_iter().chain(self.look_at).fold(self.link.wake_at(), Duration::min)
    }

    fn survive(&mut self, result: rusqlite::Result<()>, now: Now) {
        let Err(error) = result else { return };
        let reason = format!("cannot use the agent's state: {error}");
        self.link.set_fault(Some(reason.clone()), now);
        if self.retry_at.replace(now.uptime + DISK_RETRY).is_none() {
            self.emit(Event::Fault { reason });
        }
    }

    fn emit(&mut self, event: Event) {
        self.outputs.push_back(Output::Event(event));
    }

    fn clocks(&self, now: Now) -> Clocks {
        Clocks {
            own: now.wall,
            is_synchronised: self.is_clock_synchronised,
            relay: self.link.relay_time(now),
        }
    }

    /// Until a relay is heard, a clock that is behind could let a stale instruction run. Only a set time is worth that.
    fn judgement(&self, now: Now) -> rusqlite::Result<Judgement> {
        let clocks = self.clocks(now);
        if self.has_caught_up {
            return Ok(Judgement::Full(clocks));
        }
        let ahead_ms = if self.is_clock_synchronised { 0 } else { self.store.relay_ahead_ms()? };
        let is_usable = u128::from(ahead_ms.unsigned_abs()) <= MAX_KEPT_OFFSET.as_millis();
        Ok(match clocks.relay.or(is_usable.then_some(Timestamp(now.wall.0 + ahead_ms))) {
            relay @ Some(_) if self.has_waited => Judgement::SetTimesOnly(Clocks { relay, ..clocks }),
            _ => Judgement::None,
        })
    }

    /// Whether to take another message from a relay that can hold it. What has timed out makes way first.
    fn has_room(&mut self, now: Now) -> rusqlite::Result<bool> {
        if self.store.unreported()? < MAX_UNREPORTED {
            return Ok(true);
        }
        self.drop_expired(now).map(|()| false)
    }

    fn drop_expired(&mut self, now: Now) -> rusqlite::Result<()> {
        let outcome = Outcome::because(Verdict::Rejected, "expired: it timed out waiting its turn");
        self.store.drop_expired(self.clocks(now).latest(), &outcome)
    }

    fn is_overloaded(&mut self, instruction: &Instruction, now: Now) -> rusqlite::Result<bool> {
        let lane = Lane::of(&instruction.action, self.work.config());
        if self.store.unfinished_in(lane)? >= MAX_IN_LANE {
            self.drop_expired(now)?;
        }
        Ok(self.store.unfinished_in(lane)? >= MAX_IN_LANE)
    }

    fn take(&mut self, news: LinkEvent, now: Now) -> rusqlite::Result<()> {
        self.stirred = true;
        self.has_caught_up |= match news {
            LinkEvent::Online { receipts } => !receipts,
            LinkEvent::Offline(_) => self.link.has_been_online(),
            LinkEvent::Withdraw(_) | LinkEvent::Delivery { .. } | LinkEvent::Heartbeat => true,
            _ => false,
        };
        match news {
            LinkEvent::Online { receipts } => {
                self.reported.clear();
                self.told_version = None;
                self.emit(Event::Online { receipts });
                self.repeat_join()?;
                self.keep_time(now)?;
            }
            LinkEvent::Offline(trouble) => {
                self.emit(Event::offline(trouble.clone()));
                self.store.set_trouble(Part::Link, Some(&trouble))?;
            }
            LinkEvent::Heartbeat => {
                // A relay that could not store a result has not said so.
                self.reported.clear();
                if self.link.has_fault() {
                    self.store.probe()?;
                    self.link.set_fault(None, now);
                }
                if self.join_was_refused {
                    self.repeat_join()?;
                }
                self.keep_time(now)?;
            }
            LinkEvent::Succession(link) => self.follow(link)?,
            LinkEvent::Rekey(order) => self.rekey(&order)?,
            LinkEvent::Twin => self.outputs.push_back(Output::Twin),
            LinkEvent::Delivery { id, body } => {
                if id.is_none() || self.has_room(now)? {
                    self.receive(id, &body, now)?;
                    self.link.acknowledge();
                }
            }
            LinkEvent::Stored(id) => {
                self.store.forget_report(id)?;
                self.reported.remove(&id);
            }
            LinkEvent::Withdraw(ids) => {
                if self.store.unreported()? < 2 * MAX_UNREPORTED {
                    self.withdrawn = ids;
                    self.withdraw()?;
                }
            }
            LinkEvent::Missed(at) => {
                if self.store.note_missed(at)? {
                    self.work.collect_soon(now);
                    self.emit(Event::Missed);
                }
            }
            LinkEvent::Refused { .. } => self.join_was_refused = true,
            LinkEvent::Timed => self.keep_offset(now)?,
            LinkEvent::Joined { .. } => {}
        }
        Ok(())
    }

    fn withdraw(&mut self) -> rusqlite::Result<()> {
        if !self.withdrawn.is_empty() {
            let dropped = self.store.withdraw(&self.withdrawn)?;
            self.withdrawn.clear();
            dropped.into_iter().for_each(|id| self.emit(Event::Cancelled { id }));
        }
        Ok(())
    }

    fn repeat_join(&mut self) -> rusqlite::Result<()> {
        self.join_was_refused = false;
        if let Some(join) = self.store.open_join()?.filter(|_| self.link.takes_results()) {
            self.link.send(Upstream::Join(Box::new(join)));
        }
        Ok(())
    }

    /// Notes any skew for `status`, and measures the relay's clock if something is to be done by it.
    fn keep_time(&mut self, now: Now) -> rusqlite::Result<()> {
        let relay = self.link.relay_time(now).unwrap_or(now.wall);
        if self.store.next_act(relay)?.is_some() {
            self.link.take_timings(now);
        }
        self.store.set_trouble(Part::Link, skew_trouble(now.wall, relay).as_ref())
    }

    fn keep_offset(&self, now: Now) -> rusqlite::Result<()> {
        self.store.set_relay_ahead_ms(self.clocks(now).time().ahead_of_ms(now.wall))
    }

    fn receive(&mut self, relay_id: Option<MessageId>, body: &Body, now: Now) -> rusqlite::Result<()> {
        let mut admission = self.guard.judge(body, relay_id, &self.store, self.clocks(now))?;
        if let (None, Admission::New { verdict, .. }) = (relay_id, &mut admission)
            && let Ok(instruction) = verdict
            && self.is_overloaded(instruction, now)?
        {
            let reason = format!("overloaded: {MAX_IN_LANE} instructions of its kind are waiting to run");
            *verdict = Err(Outcome::because(Verdict::Rejected, reason));
        }
        self.store.admit(&admission, relay_id, self.work.config())?;
        self.link.set_fault(None, now);
        if let Admission::New { verdict: Ok(instruction), .. } = &admission {
            if self.may_have_open_join {
                self.store.set_open_join(None)?;
                self.may_have_open_join = false;
            }
            if instruction.act_at.is_some() {
                self.keep_offset(now)?;
                self.link.take_timings(now);
            }
        }
        let rejected =
            |id, outcome: Outcome| Event::Rejected { id, reason: outcome.reason.unwrap_or_default() };
        self.emit(match admission {
            Admission::New { id, verdict: Ok(instruction), .. } => {
                Event::Received { id, action: instruction.action.name() }
            }
            Admission::New { id, verdict: Err(outcome), .. } => rejected(Some(id), outcome),
            Admission::Refused(outcome) => rejected(relay_id, outcome),
            Admission::Repeat(id) => Event::Repeat { id },
        });
        Ok(())
    }

    fn advance(&mut self, now: Now) -> rusqlite::Result<()> {
        self.withdraw()?;
        let judgement = self.judgement(now)?;
        self.work.advance(&mut self.store, judgement, now, &mut self.outputs)?;
        if self.link.takes_results() {
            if let Some(version) =
                self.store.content_version()?.filter(|&version| self.told_version != Some(version))
            {
                self.told_version = Some(version);
                self.link.send(Upstream::Content { version });
            }
            for Report { id, outcome } in self.store.reports(REPORT_WINDOW)? {
                if self.reported.insert(id) {
                    self.link.send(Upstream::Result { id, outcome });
                }
            }
        }
        self.stirred = false;
        Ok(())
    }
}

pub fn skew_trouble(own: Timestamp, relay: Timestamp) -> Option<LinkError> {
    let (skew, way) = if own > relay { (own.since(relay), "ahead of") } else { (relay.since(own), "behind") };
    // In whole minutes, so that a steady skew is a steady text.
    let minutes = (skew + Duration::from_secs(30)).as_secs() / 60;
    (skew >= WORRYING_SKEW).then(|| {
        Kind::ClockSkew.because(format_args!("this device's clock is {minutes} min {way} the relay's"))
    })
}

/// What differs from one start to the next.
pub struct Boot {
    /// Changes when the device restarts, and not when only the agent does.
    pub id: String,
    pub rng: StdRng,
    pub ledger_is_durable: bool,
}
