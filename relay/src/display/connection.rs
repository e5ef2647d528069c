//! One display's connection, from its first byte to the report of why it ended.

use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use beckon_host::wall_clock;
use beckon_proto::api::AgentFacts;
use beckon_proto::link::{Downstream, MAX_UPSTREAM_BYTES, Nonce};
use beckon_proto::{Channel, to_json};
use tokio::io::ReadBuf;
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep_until};

use super::agent::{AgentLink, Step};
use super::framing::{Framing, Incoming};
use super::subscriptions::Subscriptions;
use super::wire::Wire;
use super::{End, Outlet, Seat};
use crate::delivery::{Connected, Event, SessionId, WINDOW};
use crate::engine::{Input, Subscriber};
use crate::shard::Order;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);
/// Bytes that may come in between two heartbeats. An agent earns more with each message it gets.
const STOCK_ALLOWANCE: usize = 64 * 1024;
const AGENT_ALLOWANCE: usize = 1024 * 1024;
/// Orders wait in the outlet, where bodies are shared, while this much is unwritten.
const MAX_UNWRITTEN_BYTES: usize = 64 * 1024;
/// The first and longest waits before asking the kernel what a stock player has acknowledged.
const FIRST_CHECK_MS: u16 = 50;
const LONGEST_CHECK_MS: u16 = 1000;
/// Even a message at the end of its timeout gets this long to cross the link.
const MIN_TRANSIT: Duration = Duration::from_secs(5);

pub struct Connection<F> {
    seat: Seat,
    wire: Wire,
    address: SocketAddr,
    framing: F,
    outlet: Arc<Outlet>,
    subscriptions: Subscriptions,
    agent: Option<Box<AgentLink>>,
    /// The last sequence number put in the stream for the agent.
    agent_written: u64,
    in_handshake: bool,
    allowance: usize,
    timer: Pin<Box<Sleep>>,
    /// The next heartbeat, or during the handshake its deadline.
    beat_at: Instant,
    last_heard: Instant,
    /// The wait before the next check of acknowledgements, or 0 if none is due.
    check_after_ms: u16,
}

impl<F: Framing> Connection<F> {
    pub(super) fn new(stream: TcpStream, address: SocketAddr, seat: Seat) -> Self {
        tracing::debug!(%address, transport = %F::TRANSPORT, "connection opened");
        let mut wire = Wire::new(stream);
        let now = Instant::now();
        Self {
            framing: F::start(&mut wire.out),
            seat,
            wire,
            address,
            outlet: Arc::default(),
            subscriptions: Subscriptions::default(),
            agent: None,
            agent_written: 0,
            in_handshake: true,
            allowance: STOCK_ALLOWANCE,
            timer: Box::pin(sleep_until(now + HANDSHAKE_LIMIT)),
            beat_at: now + HANDSHAKE_LIMIT,
            last_heard: now,
            check_after_ms: 0,
        }
    }

    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Err(reason) = self.advance(context) else { return Poll::Pending };
        self.end(&reason, context);
        Poll::Ready(())
    }

    fn advance(&mut self, context: &mut Context<'_>) -> Result<(), End> {
        self.outlet.watch(context.waker())?;
        // Reading comes first, so that nothing is written to a display that has already left.
        self.read(context)?;
        loop {
            self.write(context)?;
            if self.timer.as_mut().poll(context).is_pending() {
                return Ok(());
            }
            self.tick(Instant::now())?;
        }
    }

    fn read(&mut self, context: &mut Context<'_>) -> Result<(), End> {
        let mut space = [MaybeUninit::uninit(); 4096];
        loop {
            let mut buffer = ReadBuf::uninit(&mut space);
            if self.wire.poll_read(context, &mut buffer).map_err(describe)?.is_pending() {
                return Ok(());
            }
            let mut input = buffer.filled();
            if input.is_empty() {
                return Err("the display closed the connection".into());
            }
            self.last_heard = Instant::now();
            self.allowance =
                self.allowance.checked_sub(input.len()).ok_or("it sent more than a display has cause to")?;
            while let Some(incoming) = self.framing.receive(&mut input, &mut self.wire.out)? {
                self.take(incoming)?;
            }
        }
    }

    fn take(&mut self, incoming: Incoming) -> Result<(), End> {
        match incoming {
            Incoming::Ready => self.finish_handshake(),
            Incoming::Subscribe { channel, .. } if channel.is_agent() => self.challenge(channel),
            Incoming::Subscribe { channel, .. } if self.subscriptions.session_of(&channel).is_some() => {}
            Incoming::Subscribe { channel, key } => {
                if self.subscriptions.len() == Subscriptions::MAX {
                    return Err("it subscribed to too many channels".into());
                }
                let session = self.seat.new_session();
                self.subscriptions.add(session, channel.clone());
                self.connect(session, channel, key, None);
            }
            Incoming::Unsubscribe(channel) => {
                if let Some(session) = self.subscriptions.session_of(&channel) {
                    self.report_acknowledged()?;
                    self.unsubscribe(session, self.wire.end(), "the display unsubscribed");
                }
            }
            Incoming::Link(frame) => self.take_link_frame(&frame)?,
        }
        Ok(())
    }

    fn challenge(&mut self, channel: Channel) {
        if self.agent.is_none() {
            tracing::debug!(address = %self.address, channel = %channel.short(), "challenged");
            let (link, challenge) =
                AgentLink::challenge(self.seat.new_session(), channel, Nonce(rand::random()));
            self.agent = Some(Box::new(link));
            self.tell(&challenge);
            self.in_handshake = true;
            self.set_beat(Instant::now() + HANDSHAKE_LIMIT);
        }
    }

    fn take_link_frame(&mut self, frame: &[u8]) -> Result<(), End> {
        // A stock player has nothing to say, and XMR ignores whatever it does.
        let Some(link) = &mut self.agent else { return Ok(()) };
        let (session, now) = (link.session, wall_clock());
        match link.receive(frame, now) {
            Ok(Step::Proved(facts)) => {
                let channel = link.channel.clone();
                self.tell(&AgentLink::welcome(now, self.seat.heartbeat));
                self.allowance = AGENT_ALLOWANCE;
                self.finish_handshake();
                self.connect(session, channel, None, Some(facts));
            }
            Ok(Step::Join(join)) => self.seat.engine.send(Input::Join(session, join)),
            Ok(Step::Report(event)) => self.seat.engine.report(event),
            Err(reason) => {
                tracing::warn!(address = %self.address, channel = %link.channel.short(), reason, "refused an agent");
                self.tell(&Downstream::Refused { reason: reason.clone() });
                return Err(reason.into());
            }
        }
        Ok(())
    }

    fn connect(
        &self,
        session: SessionId,
        channel: Channel,
        key: Option<String>,
        agent: Option<Box<AgentFacts>>,
    ) {
        let (address, transport) = (self.address, F::TRANSPORT);
        let agent_version = agent.as_ref().map(|facts| facts.version.as_str());
        tracing::debug!(%address, channel = %channel.short(), session = session.0, agent_version, "subscribed");
        let connected = Connected { session, channel, transport, address, agent };
        self.seat.engine.send(Input::Connect(Box::new(Subscriber {
            connected,
            key,
            outlet: self.outlet.clone(),
        })));
    }

    fn finish_handshake(&mut self) {
        self.in_handshake = false;
        // A fleet that connected at once must not beat at once.
        self.set_beat(Instant::now() + self.seat.heartbeat.mul_f32(rand::random()));
    }

    fn set_beat(&mut self, at: Instant) {
        self.beat_at = at;
        self.set_timer(Instant::now());
    }

    fn set_timer(&mut self, now: Instant) {
        let at = match self.check_after_ms {
            0 => self.beat_at,
            wait => self.beat_at.min(now + Duration::from_millis(wait.into())),
        };
        self.timer.as_mut().reset(at);
    }

    fn tell(&mut self, frame: &Downstream) {
        if let Some(link) = &self.agent {
            F::put_link(&mut self.wire.out, &link.channel, &to_json(frame));
        }
    }

    /// Everything that is waiting goes in one write.
    fn write(&mut self, context: &mut Context<'_>) -> Result<(), End> {
        loop {
            let unacknowledged = self.subscriptions.unacknowledged();
            while self.wire.out.len() < MAX_UNWRITTEN_BYTES
                && let Some((session, order)) = self.outlet.pop()
            {
                self.obey(session, order);
            }
            let may_have_more = self.wire.out.len() >= MAX_UNWRITTEN_BYTES;
            let wrote_to_player = self.subscriptions.unacknowledged() > unacknowledged;
            if wrote_to_player {
                let offset = self.wire.end();
                self.framing.put_probe(&mut self.wire.out, offset);
                self.expect_acknowledgement();
            }
            let flushed = self.wire.poll_flush(context).map_err(describe)?.is_ready();
            // A busy player's window must not wait for the timer.
            if wrote_to_player && self.subscriptions.unacknowledged() >= WINDOW as usize / 4 {
                self.report_acknowledged()?;
            }
            if !(flushed && may_have_more) {
                return Ok(());
            }
        }
    }

    fn obey(&mut self, session: SessionId, order: Order) {
        match order {
            Order::Admitted => {
                // Xibo's WebSocket client counts itself inactive until its first frame.
                self.put_heartbeat();
                self.finish_handshake();
            }
            Order::Tell(frame) => self.tell(&frame),
            Order::Deliver { seq, id, body, .. }
                if self.agent.as_ref().is_some_and(|link| link.session == session) =>
            {
                self.agent_written = self.agent_written.max(seq);
                self.allowance = self.allowance.saturating_add(MAX_UPSTREAM_BYTES);
                self.tell(&Downstream::Deliver { seq, id, time: wall_clock(), body });
            }
            Order::Deliver { seq, body, time_left, .. } => {
                let Some(channel) = self.subscriptions.channel_of(session) else { return };
                let start = self.wire.end();
                F::put_message(&mut self.wire.out, channel, &body);
                let expires = Instant::now() + time_left.max(MIN_TRANSIT);
                self.subscriptions.note_written(session, seq, start..self.wire.end(), expires);
            }
        }
    }

    fn put_heartbeat(&mut self) {
        let offset = self.wire.end();
        F::put_heartbeat(&mut self.wire.out, offset);
    }

    fn expect_acknowledgement(&mut self) {
        if self.check_after_ms == 0 {
            self.check_after_ms = FIRST_CHECK_MS;
            self.set_timer(Instant::now());
        }
    }

    /// Tells the core what has arrived, and returns whether everything has.
    fn report_acknowledged(&mut self) -> Result<bool, End> {
        let taken_by_tcp = self.wire.acknowledged().map_err(describe)?;
        let before = self.subscriptions.unacknowledged();
        let counts: Vec<_> = self
            .subscriptions
            .acknowledge(self.framing.confirmed_through_proxy().unwrap_or(taken_by_tcp))
            .collect();
        let all_arrived = taken_by_tcp == self.wire.end() && self.subscriptions.unacknowledged() == 0;
        if self.subscriptions.unacknowledged() < before || all_arrived {
            for (session, count) in counts {
                self.seat.engine.send(Input::Acknowledged(session, count));
            }
        }
        Ok(all_arrived)
    }

    fn tick(&mut self, now: Instant) -> Result<(), End> {
        if self.check_after_ms > 0 {
            let before = self.subscriptions.unacknowledged();
            self.check_after_ms = match self.report_acknowledged()? {
                true => 0,
                false if self.subscriptions.unacknowledged() < before => FIRST_CHECK_MS,
                false => (2 * self.check_after_ms).min(LONGEST_CHECK_MS),
            };
            // Not every player checks the timeout, so a late message must never arrive.
            if self.subscriptions.has_expired(now) {
                return Err("a message timed out before the display's TCP took it".into());
            }
        }
        if self.beat_at <= now {
            self.beat(now)?;
        }
        self.set_timer(now);
        Ok(())
    }

    fn beat(&mut self, now: Instant) -> Result<(), End> {
        if self.in_handshake {
            return Err("it did not finish its handshake in time".into());
        }
        let must_answer = F::ANSWERS_HEARTBEATS || self.agent.is_some();
        let silence_limit = self.last_heard + self.seat.heartbeat.mul_f32(2.5);
        if must_answer && silence_limit <= now {
            return Err("it stopped answering heartbeats".into());
        }
        self.beat_at = now + self.seat.heartbeat;
        if must_answer {
            self.beat_at = self.beat_at.min(silence_limit);
        }
        if self.agent.is_some() {
            self.allowance = AGENT_ALLOWANCE + WINDOW as usize * MAX_UPSTREAM_BYTES;
            self.tell(&Downstream::Heartbeat { time: wall_clock() });
        } else {
            self.allowance = STOCK_ALLOWANCE;
            self.put_heartbeat();
            self.check_after_ms = self.check_after_ms.max(FIRST_CHECK_MS);
        }
        Ok(())
    }

    fn unsubscribe(&mut self, session: SessionId, sent_bytes: u64, reason: &str) {
        if let Some((channel, written)) = self.subscriptions.remove(session, sent_bytes) {
            self.report_end(session, &channel, written, reason);
        }
    }

    fn report_end(&self, session: SessionId, channel: &Channel, written: u64, reason: &str) {
        tracing::debug!(address = %self.address, channel = %channel.short(), session = session.0, "unsubscribed");
        self.seat.engine.report(Event::Disconnected { session, written, reason: reason.into() });
    }

    fn end(&mut self, reason: &str, context: &mut Context<'_>) {
        tracing::debug!(address = %self.address, reason, "connection ended");
        if self.subscriptions.unacknowledged() > 0 {
            drop(self.report_acknowledged());
        }
        if self.subscriptions.unacknowledged() > 0 {
            drop(self.wire.abandon());
        } else {
            // A last word, such as a refusal, goes if it can.
            drop(self.wire.poll_flush(context));
        }
        while let Some(session) = self.subscriptions.last_session() {
            self.unsubscribe(session, self.wire.handed_to_kernel(), reason);
        }
        if let Some(link) = self.agent.as_ref().filter(|link| link.is_proved()) {
            self.report_end(link.session, &link.channel, self.agent_written, reason);
        }
    }
}

fn describe(error: io::Error) -> End {
    match error.kind() {
        io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => "the connection was reset".into(),
        io::ErrorKind::TimedOut => "the link went silent".into(),
        _ => error.to_string().into(),
    }
}
