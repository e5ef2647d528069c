//! The delivery core with no sockets and no disk, which can hold more displays than one process has descriptors.

use std::time::Duration;

use beckon_proto::{Body, Channel, Envelope, Now, Qos, Timestamp, Transport, Ttl};
use beckon_relay::delivery::{
    Action, Arrival, Connected, Core, Event, IdStatus, Limits, SessionEvent, SessionId, Submission,
};

use super::time;
use crate::servers::random_channel;

const NOW: Now = Now { wall: Timestamp(0), uptime: Duration::ZERO };

pub fn envelope(channel: Channel) -> Envelope {
    let body = Body { key: String::new(), message: "m".repeat(crate::clients::MESSAGE_BYTES) };
    Envelope {
        channel,
        body,
        qos: Qos::HIGHEST,
        transport: Transport::ZeroMq,
        id: None,
        ttl: Ttl::MAX,
        harmless: false,
        send: None,
        label: None,
        act_at: None,
    }
}

/// Carries out all that the core has to do, and returns how many messages it wrote.
fn settle(core: &mut Core) -> usize {
    let mut written = 0;
    while core.wake_at() == Some(Duration::ZERO) {
        core.advance(NOW);
        while let Some(action) = core.next_action() {
            match action {
                Action::Commit(records) => core.handle(Event::Committed { records, result: Ok(()) }, NOW),
                Action::Deliver { to, .. } => {
                    written += 1;
                    core.handle(Event::Session(to[0].0, SessionEvent::Acknowledged { count: to[0].1 }), NOW);
                }
                _ => {}
            }
        }
    }
    written
}

pub fn alone(displays: usize) {
    let channels: Vec<Channel> = (0..displays).map(|_| random_channel().parse().unwrap()).collect();
    let mut core = Core::new(Limits::default(), 1);
    let connect = time(|| {
        for (session, channel) in (0..).map(SessionId).zip(channels.clone()) {
            let (transport, address) = (Transport::ZeroMq, ([127, 0, 0, 1], 1).into());
            core.handle(
                Event::Connected(Connected {
                    session,
                    channel,
                    transport,
                    address,
                    agent: None,
                    since: NOW.wall,
                    is_resumed: false,
                }),
                NOW,
            );
            settle(&mut core);
        }
    });
    let send = time(|| {
        for batch in channels.chunks(500) {
            let arrivals = batch.iter().map(|channel| Arrival {
                envelope: envelope(channel.clone()),
                salt: 0,
                id_status: IdStatus::New,
            });
            core.handle(
                Event::Submitted(Submission { ticket: 0, arrivals: arrivals.collect(), whole: true }),
                NOW,
            );
            assert_eq!(settle(&mut core), batch.len());
        }
    });
    let disconnect = time(|| {
        for session in (0..displays as u64).map(SessionId) {
            core.handle(
                Event::Session(session, SessionEvent::Disconnected { written: 1, reason: String::new() }),
                NOW,
            );
            settle(&mut core);
        }
    });
    let [connect, send, disconnect] = [connect, send, disconnect].map(|all| all / displays as u32);
    println!(
        "core alone, {displays} displays: connect {connect:.1?}, message {send:.1?}, disconnect {disconnect:.1?} each"
    );
}
