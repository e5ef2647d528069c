//! The link over libzmq. The socket is an XSUB, since a SUB cannot send.

use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use beckon_proto::link::{MAX_DOWNSTREAM_BYTES, ZMTP_MARKER};
use beckon_proto::{Body, Channel};
use beckon_sys::zeromq::Connection;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use url::Url;

use super::connection::{CLOSED, Never, Queues, connect_directly};
use crate::TransportEvent;
use crate::error::ErrorKind;

pub async fn run(url: Url, channel: Channel, limit: Duration, mut queues: Queues) -> Result<Never> {
    let address = url.clone();
    let open = move || Connection::open(zmq::XSUB, &address, MAX_DOWNSTREAM_BYTES, limit);
    let started = Instant::now();
    let connection = match tokio::task::spawn_blocking(open).await? {
        Ok(connection) => connection,
        Err(error) => {
            // libzmq does not say why, so find out with a plain connection.
            let kind = if started.elapsed() < limit { ErrorKind::Closed } else { ErrorKind::Silence };
            connect_directly(&url, limit / 3).await?;
            return Err(kind.because(error).into());
        }
    };
    let socket = &connection.socket;
    for topic in [channel.as_str(), Channel::HEARTBEAT] {
        socket.send([&[1], topic.as_bytes()].concat(), zmq::DONTWAIT)?;
    }
    // A stock channel gets no challenge, and its first heartbeat may be half a minute off.
    if !channel.is_agent() {
        queues.events.send(TransportEvent::Heartbeat).await?;
    }
    let socket_fd = watch(socket)?;
    let monitor_fd = watch(&connection.monitor)?;
    // libzmq's descriptors only say that something may have changed, so look before each wait.
    loop {
        while let Ok(frame) = queues.frames.try_recv() {
            socket.send(&frame, zmq::DONTWAIT)?;
        }
        let has_ended = connection.has_ended()?;
        match socket.recv_multipart(zmq::DONTWAIT) {
            Err(zmq::Error::EAGAIN) => ensure!(!has_ended, CLOSED),
            frames => {
                if let Some(event) = interpret(&frames?, &channel)? {
                    queues.events.send(event).await?;
                }
                continue;
            }
        }
        tokio::select! {
            ready = socket_fd.readable() => ready?.clear_ready(),
            ready = monitor_fd.readable() => ready?.clear_ready(),
            Some(frame) = queues.frames.recv() => socket.send(&frame, zmq::DONTWAIT)?,
        }
    }
}

/// A socket's descriptor, for as long as the socket is borrowed.
struct Descriptor<'a>(&'a zmq::Socket);

impl AsRawFd for Descriptor<'_> {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

#[expect(
    unsafe_code,
    reason = "libzmq offers only a raw descriptor, and polling it would keep the device awake"
)]
fn watch(socket: &zmq::Socket) -> std::io::Result<AsyncFd<Descriptor<'_>>> {
    // SAFETY: libzmq keeps one descriptor open for the life of a socket, which the result borrows.
    Ok(unsafe { AsyncFd::register_with_interest(Descriptor(socket), Interest::READABLE) }?)
}

/// A stock XMR matches by prefix, so messages for other channels may come too.
fn interpret(frames: &[Vec<u8>], channel: &Channel) -> Result<Option<TransportEvent>> {
    let text = |frame| String::from_utf8_lossy(frame).into_owned();
    Ok(match frames {
        [topic, ..] if topic == Channel::HEARTBEAT.as_bytes() => Some(TransportEvent::Heartbeat),
        [topic, ..] if topic != channel.as_str().as_bytes() => None,
        [_, key, json] if key == ZMTP_MARKER.as_bytes() && channel.is_agent() => Some(TransportEvent::Frame(
            serde_json::from_slice(json).context("the relay sent a malformed link frame")?,
        )),
        [_, key, message] => Some(TransportEvent::Bare(Body { key: text(key), message: text(message) })),
        _ => None,
    })
}
