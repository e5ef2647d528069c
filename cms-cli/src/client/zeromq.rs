//! The relay's REP port, through a libzmq REQ socket.

use std::time::Duration;

use anyhow::{Result, bail};
use beckon_proto::text::show_duration;
use beckon_sys::zeromq::Connection;
use url::Url;

use super::exchange::Exchange;

const MAX_REPLY_BYTES: usize = 256 << 20;

/// Keeps its connection for as long as that works. A REQ socket that missed a reply is of no more use.
#[derive(Default)]
pub struct Port(Option<Connection>);

impl Port {
    pub fn exchange(&mut self, url: &Url, json: &str, deadline: Duration) -> Exchange {
        let connection = match self.take_connection(url, deadline) {
            Ok(connection) => connection,
            Err(error) => return Exchange::NotSent(error),
        };
        match round_trip(&connection, json, deadline) {
            Ok(reply) => {
                self.0 = Some(connection);
                if reply.is_empty() { Exchange::NotUnderstood } else { Exchange::Answer(reply) }
            }
            Err(error) => Exchange::Lost(error),
        }
    }

    fn take_connection(&mut self, url: &Url, deadline: Duration) -> Result<Connection> {
        if let Some(kept) = self.0.take()
            && let Ok(false) = kept.has_ended()
        {
            return Ok(kept);
        }
        Connection::open(zmq::REQ, url, MAX_REPLY_BYTES, deadline)
    }
}

fn round_trip(
    Connection { socket, monitor }: &Connection,
    json: &str,
    deadline: Duration,
) -> Result<Vec<u8>> {
    socket.send(json, zmq::DONTWAIT)?;
    let mut watched = [socket.as_poll_item(zmq::POLLIN), monitor.as_poll_item(zmq::POLLIN)];
    if zmq::poll(&mut watched, deadline.as_millis().try_into()?)? == 0 {
        bail!("the deadline of {} passed", show_duration(deadline));
    }
    match socket.recv_bytes(zmq::DONTWAIT) {
        Err(zmq::Error::EAGAIN) => bail!("it closed the connection"),
        reply => Ok(reply?),
    }
}
