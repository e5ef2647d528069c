//! What a display says: subscriptions, and an agent's frames.

use beckon_proto::Channel;
use beckon_proto::api::AgentFacts;
use beckon_proto::link::{Downstream, Nonce};
use beckon_sys::wall_clock;

use super::{AGENT_ALLOWANCE, Connection, describe};
use crate::delivery::{Connected, SessionEvent, SessionId};
use crate::display::agent::{AgentLink, Step};
use crate::display::context::ReactorContext;
use crate::display::framing::Incoming;
use crate::display::subscriptions::Subscriptions;
use crate::display::{End, proxy};
use crate::shard::ConnectionEvent;

impl Connection {
    /// Acts on a change in the socket's readiness.
    pub fn on_ready(
        &mut self,
        event: &mio::event::Event,
        buffer: &mut [u8],
        context: &mut ReactorContext,
    ) -> Result<(), End> {
        let is_ending = event.is_read_closed() || event.is_error();
        let mut may_have_more = event.is_readable() || is_ending;
        while may_have_more && let Some(length) = self.stream.read(buffer).map_err(describe)? {
            if length == 0 {
                return Err("the display closed the connection".into());
            }
            may_have_more = length == buffer.len() || is_ending;
            self.last_read_at = context.now;
            if length > self.read_allowance {
                return Err("it sent more than a display has cause to".into());
            }
            self.read_allowance -= length;
            let mut received = &buffer[..length];
            self.read_proxy_header(&mut received)?;
            let result = self.receive(received, context);
            if result.is_err() && proxy::looks_like_header(received) {
                let address = self.address;
                tracing::warn!(%address, "refused a PROXY header; see proxy_protocol and trusted_proxies");
            }
            result?;
        }
        // With nothing unwritten, any commands are already in the reactor's queue of writes.
        if self.stream.is_flushed() { Ok(()) } else { self.write(context) }
    }

    fn receive(&mut self, received: &[u8], context: &mut ReactorContext) -> Result<(), End> {
        let plain = self.stream.decrypt(received).map_err(describe)?;
        let mut input = &*plain;
        while let Some(incoming) = self.framing.receive(&mut input, &mut self.stream.out)? {
            self.handle(incoming, context)?;
        }
        Ok(())
    }

    fn read_proxy_header(&mut self, input: &mut &[u8]) -> Result<(), End> {
        let Some(header) = &mut self.proxy_header else { return Ok(()) };
        let warn = |reason: &End| tracing::warn!(address = %self.address, %reason, "refused a connection");
        let Some(origin) = header.read(input).inspect_err(warn)? else { return Ok(()) };
        self.proxy_header = None;
        if let proxy::Origin::Client(address) = origin {
            self.address = address.unwrap_or(self.address);
            self.framing.distrust_tcp();
        }
        Ok(())
    }

    fn handle(&mut self, incoming: Incoming, context: &mut ReactorContext) -> Result<(), End> {
        match incoming {
            Incoming::Forwarded(hops) => {
                self.address = proxy::follow(&context.trusted_proxies, self.address, hops)
            }
            Incoming::Listening => self.admit_subscriber(context),
            Incoming::Subscribe { channel, .. } if channel.is_agent() => self.challenge(channel, context),
            Incoming::Subscribe { channel, .. } if self.subscriptions.session_of(&channel).is_some() => {}
            Incoming::Subscribe { channel, key } => {
                if self.subscriptions.len() == Subscriptions::MAX {
                    return Err("it subscribed to too many channels".into());
                }
                if key.is_none() {
                    self.admit_subscriber(context);
                }
                let session = context.new_session(self.slot);
                self.subscriptions.add(session, channel.clone());
                context.events.push(ConnectionEvent::Connect {
                    connected: self.connected(session, channel, None),
                    key,
                });
            }
            Incoming::Unsubscribe(channel) => {
                if let Some(session) = self.subscriptions.session_of(&channel) {
                    self.report_acknowledged(context)?;
                    self.unsubscribe(session, self.stream.end(), "the display unsubscribed", context);
                }
            }
            Incoming::Link(frame) => self.handle_link_frame(&frame, context)?,
        }
        Ok(())
    }

    /// No heartbeat comes before the first subscription, or an agent would take us for a stock XMR.
    fn admit_subscriber(&mut self, context: &mut ReactorContext) {
        if self.in_handshake && self.agent.is_none() {
            self.finish_handshake(context);
        }
    }

    fn challenge(&mut self, channel: Channel, context: &mut ReactorContext) {
        if self.agent.is_none() {
            tracing::debug!(address = %self.address, channel = %channel.short(), "challenged");
            let session = context.new_session(self.slot);
            let (link, challenge) = AgentLink::challenge(session, channel, Nonce(rand::random()));
            self.agent = Some(Box::new(link));
            self.put_link_frame(&challenge);
            self.begin_handshake(context);
        }
    }

    fn handle_link_frame(&mut self, frame: &[u8], context: &mut ReactorContext) -> Result<(), End> {
        // A stock player has nothing to say, and XMR ignores whatever it does.
        let Some(link) = &mut self.agent else { return Ok(()) };
        let session = link.session;
        let now = wall_clock();
        match link.receive(frame, now) {
            Ok(Step::Proved(facts)) => {
                let channel = link.channel.clone();
                self.put_link_frame(&AgentLink::welcome(now, context.heartbeat));
                self.read_allowance = AGENT_ALLOWANCE;
                self.finish_handshake(context);
                context.events.push(ConnectionEvent::Connect {
                    connected: self.connected(session, channel, Some(facts)),
                    key: None,
                });
            }
            Ok(Step::Join(join)) => {
                context.joins.try_send((session, join)).map_err(|_| "too many joins are waiting")?;
            }
            Ok(Step::Rekeyed(answer)) => context.events.push(ConnectionEvent::Rekeyed(answer)),
            Ok(Step::Report(number, report)) => {
                context.events.push(ConnectionEvent::Report { session, number, report })
            }
            Ok(Step::File(part)) => context.events.push(ConnectionEvent::File { session, part }),
            Ok(Step::Answer(frame)) => self.put_link_frame(&frame),
            Ok(Step::Event(event)) => {
                if let SessionEvent::Acknowledged { count } = event {
                    self.agent_acknowledged = count;
                }
                context.report(session, event);
            }
            Err(reason) => {
                tracing::warn!(address = %self.address, channel = %link.channel.short(), reason, "refused an agent");
                self.put_link_frame(&Downstream::Refused { reason: reason.clone() });
                return Err(reason.into());
            }
        }
        Ok(())
    }

    fn connected(&self, session: SessionId, channel: Channel, agent: Option<Box<AgentFacts>>) -> Connected {
        let Self { address, transport, .. } = *self;
        let agent_version = agent.as_ref().map(|facts| facts.version.as_str());
        tracing::debug!(%address, channel = %channel.short(), session = session.0, agent_version, "subscribed");
        Connected { session, channel, transport, address, agent, since: wall_clock(), is_resumed: false }
    }
}
