//! The cases that take minutes or days, on a virtual clock.

use beckon_proto::api::AgentFacts;
use beckon_proto::{Body, Channel, Envelope, State, Timestamp, Transport, Ttl};

use super::*;
use crate::delivery::{Arrival, Connected, ForwardResult, IdStatus, Submission, WINDOW, relay_faults};

/// A core whose commits always work, and whose stock players acknowledge at once.
struct Rig {
    core: Core,
    uptime: Duration,
    /// When each delivery was written, to whom, and its position.
    written: Vec<(Duration, SessionId, Position)>,
    finals: Vec<(Duration, State)>,
    ended: Vec<EndedSession>,
    acknowledges: bool,
    transport: Transport,
}

fn stock(number: u64) -> Channel {
    format!("display {number}").parse().unwrap()
}

fn agent() -> Channel {
    Channel::of_agent(&beckon_proto::keys::VerifyingKey([1; 32]))
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl Rig {
    fn new() -> Self {
        let core = Core::new(Limits::default(), 1);
        Self {
            core,
            uptime: Duration::ZERO,
            written: Vec::new(),
            finals: Vec::new(),
            ended: Vec::new(),
            acknowledges: true,
            transport: Transport::ZeroMq,
        }
    }

    fn with_displays(count: u64) -> Self {
        let mut rig = Self::new();
        for number in 0..count {
            rig.connect(number, stock(number));
        }
        rig
    }

    fn now(&self) -> Now {
        Now { wall: Timestamp(0) + self.uptime, uptime: self.uptime }
    }

    fn handle(&mut self, event: Event) {
        self.core.handle(event, self.now());
        self.run_until(self.uptime);
    }

    fn carry_out(&mut self) {
        let now = self.now();
        self.core.advance(now);
        while let Some(action) = self.core.next_action() {
            match action {
                Action::Commit(records) => {
                    let finals = records.progress.iter().filter(|(_, progress)| progress.is_final);
                    self.finals.extend(finals.map(|(_, progress)| (now.uptime, progress.state)));
                    for update in &records.presence_updates {
                        self.ended.extend(update.ended_sessions.iter().cloned());
                    }
                    self.core.handle(Event::Committed { records, result: Ok(()) }, now);
                }
                Action::Deliver { delivery, to } => {
                    let (session, count) = to[0];
                    self.written.push((now.uptime, session, delivery.position));
                    if self.acknowledges {
                        self.core.handle(Event::Session(session, SessionEvent::Acknowledged { count }), now);
                    }
                }
                _ => {}
            }
        }
    }

    fn run_until(&mut self, end: Duration) {
        while let Some(at) = self.core.wake_at().filter(|&at| at <= end) {
            self.uptime = self.uptime.max(at);
            self.carry_out();
        }
        self.uptime = end;
    }

    fn connect(&mut self, session: u64, channel: Channel) {
        let agent = channel.is_agent().then(|| {
            Box::new(AgentFacts {
                version: "1".parse().unwrap(),
                skew_ms: 0,
                content_version: None,
                cms_key: None,
                fault: None,
                health: None,
                can_withdraw: true,
                was_displaced: false,
            })
        });
        self.handle(Event::Connected(Connected {
            session: SessionId(session),
            channel,
            transport: self.transport,
            address: ([127, 0, 0, 1], 1).into(),
            agent,
            since: Timestamp(0),
            is_resumed: false,
        }));
    }

    fn send(&mut self, channels: impl IntoIterator<Item = Channel>, qos: i64, ttl: Ttl) {
        self.handle(self.submission(channels, qos, ttl));
    }

    fn submission(&self, channels: impl IntoIterator<Item = Channel>, qos: i64, ttl: Ttl) -> Event {
        let arrival = |channel| {
            let envelope = Envelope {
                channel,
                body: Body { key: String::new(), message: String::new() },
                qos: qos.try_into().unwrap(),
                transport: self.transport,
                id: None,
                ttl,
                harmless: false,
                send: None,
                label: None,
                act_at: None,
            };
            Arrival { envelope, salt: 0, id_status: IdStatus::New }
        };
        let arrivals = channels.into_iter().map(arrival).collect();
        Event::Submitted(Submission { ticket: 0, arrivals, whole: true })
    }

    fn written_in_second(&self, second: u64) -> usize {
        self.written.iter().filter(|(at, ..)| at.as_secs() == second).count()
    }
}

#[test]
fn a_collection_for_five_thousand_is_spread_evenly_while_an_urgent_message_goes_at_once() {
    let mut rig = Rig::with_displays(5000);
    rig.send((0..5000).map(stock), 5, Ttl::DEFAULT);
    rig.run_until(seconds(45));
    rig.send([stock(4999)], 10, Ttl::DEFAULT);
    assert_eq!(rig.written.pop(), Some((seconds(45), SessionId(4999), 5001)));

    rig.run_until(seconds(90));
    assert_eq!(rig.written.len(), 5000);
    assert!((0..88).all(|second| (55..=57).contains(&rig.written_in_second(second))));
}

#[test]
fn the_pace_stays_between_its_base_and_its_ceiling() {
    let mut few = Rig::with_displays(100);
    few.send((0..100).map(stock), 5, Ttl::DEFAULT);
    few.run_until(seconds(10));
    assert!((0..10).all(|second| few.written_in_second(second) == 10));

    let mut many = Rig::with_displays(30_000);
    many.send((0..30_000).map(stock), 5, Ttl::DEFAULT);
    many.run_until(seconds(121));
    assert!((0..120).all(|second| many.written_in_second(second) == 200));
    assert_eq!(many.finals.iter().filter(|(_, state)| *state == State::Expired).count(), 6000);
}

#[test]
fn an_outbox_flushed_on_reconnect_is_paced_with_the_highest_qos_first() {
    let mut rig = Rig::new();
    for qos in [2, 5, 2, 5] {
        rig.send([stock(0)], qos, Ttl::DEFAULT);
    }
    rig.run_until(seconds(60));
    rig.connect(0, stock(0));
    rig.run_until(seconds(61));
    let turns: Vec<_> = rig.written.iter().map(|&(at, _, position)| (at.as_millis(), position)).collect();
    assert_eq!(turns, [(60_000, 2), (60_100, 4), (60_200, 1), (60_300, 3)]);
}

#[test]
fn a_message_waits_for_thirty_days_and_no_longer() {
    let mut rig = Rig::new();
    rig.send([stock(0), stock(1)], 10, Ttl::MAX);
    let end = Ttl::MAX.duration();
    rig.run_until(end - seconds(1));
    rig.connect(0, stock(0));
    rig.run_until(2 * end);
    assert_eq!(rig.finals, [(end - seconds(1), State::Sent), (end, State::Expired)]);
}

#[test]
fn an_agent_gets_one_window_again_and_again_with_a_growing_wait() {
    let mut rig = Rig { acknowledges: false, ..Rig::new() };
    rig.connect(0, agent());
    rig.send(vec![agent(); 1000], 10, Ttl::MAX);
    rig.run_until(seconds(200));
    let first: Vec<_> =
        rig.written.iter().filter(|written| written.2 == 1).map(|written| written.0.as_secs()).collect();
    assert_eq!(first, [0, 4, 12, 28, 60, 124, 188]);
    assert_eq!(rig.written.len(), first.len() * WINDOW as usize);
}

#[test]
fn a_received_message_with_no_result_ends_unconfirmed() {
    let mut rig = Rig::new();
    rig.connect(0, agent());
    rig.send([agent()], 10, Ttl::DEFAULT);
    rig.run_until(seconds(3600));
    assert_eq!(rig.finals, []);
    rig.handle(Event::Session(
        SessionId(0),
        SessionEvent::Disconnected { written: 1, reason: String::new() },
    ));
    rig.run_until(seconds(7200));
    assert_eq!(rig.finals, [(seconds(3720), State::Unconfirmed)]);
}

#[test]
fn a_cancel_during_a_commit_that_fails_leaves_no_record_behind() {
    let mut rig = Rig::new();
    rig.core.handle(rig.submission([stock(0)], 10, Ttl::DEFAULT), rig.now());
    rig.core.advance(rig.now());
    let Some(Action::Commit(records)) = rig.core.next_action() else { panic!("no commit began") };
    rig.core.handle(Event::Cancelled { ticket: 1, ids: vec![records.accepted[0].id] }, rig.now());
    rig.handle(Event::Committed { records, result: Err("full".into()) });
    rig.run_until(seconds(200));
    assert_eq!(rig.finals, []);
}

#[test]
fn a_cancel_that_comes_before_its_message_is_stored_waits_for_nothing_else() {
    let mut rig = Rig::new();
    rig.core.handle(rig.submission([stock(0)], 10, Ttl::DEFAULT), rig.now());
    rig.core.advance(rig.now());
    let Some(Action::Commit(records)) = rig.core.next_action() else { panic!("no commit began") };
    rig.core.handle(Event::Cancelled { ticket: 1, ids: vec![records.accepted[0].id] }, rig.now());
    rig.handle(Event::Committed { records, result: Ok(()) });
    assert_eq!(rig.finals, [(Duration::ZERO, State::Cancelled)]);
}

#[test]
fn a_player_that_connects_during_a_forward_gets_its_messages_in_order() {
    let core = Core::new(Limits { forward_websocket: true, ..Limits::default() }, 1);
    let mut rig = Rig { core, transport: Transport::WebSocket, ..Rig::new() };
    rig.send([stock(0), stock(0)], 10, Ttl::DEFAULT);
    rig.connect(0, stock(0));
    rig.handle(Event::Forwarded { transport: Transport::WebSocket, result: ForwardResult::NotTaken });
    assert_eq!(rig.written.iter().map(|written| written.2).collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn an_agent_that_moves_before_its_relay_is_known_to_be_dead_is_not_blamed() {
    for (reason, expected) in
        [(relay_faults::SILENT, relay_faults::SILENT), ("it was reset", "took its place")]
    {
        let mut rig = Rig::new();
        rig.connect(0, agent());
        rig.connect(1, agent());
        rig.uptime = seconds(3);
        let end = SessionEvent::Disconnected { written: 0, reason: reason.into() };
        rig.handle(Event::Session(SessionId(0), end));

        let last = rig.ended.last().unwrap();
        assert!(last.reason.ends_with(expected) && last.until == Timestamp(0), "{last:?}");
        assert!(rig.core.displaced.is_empty() && rig.core.is_online(&agent()));
    }
}
