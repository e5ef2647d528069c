//! A peer's REP port. Each message gets a fresh connection, so a dead peer is found before it is sent.

use anyhow::{Result, ensure};
use beckon_proto::zmtp::{self, Event, SocketType};
use beckon_sys::address::host_and_port;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use url::Url;

use super::offer::{CONNECT_LIMIT, Failure, REPLY_LIMIT};
use crate::delivery::ForwardResult;

const MAX_REPLY_BYTES: usize = 1024;

pub async fn offer(url: &Url, json: &str) -> Result<(), Failure> {
    let connected = async { timeout(CONNECT_LIMIT, Requester::connect(url)).await? };
    let mut requester = connected.await.map_err(|error| (ForwardResult::NotTaken, error.to_string()))?;
    zmtp::put_message(&mut requester.out, &["", json]);
    let replied = async { timeout(REPLY_LIMIT, requester.next_event()).await? };
    match replied.await.map_err(|error| (ForwardResult::Unknown, error.to_string()))? {
        Event::Message(frames) if frames.last().is_some_and(|reply| !reply.is_empty()) => Ok(()),
        _ => Err((ForwardResult::Refused, "it refused a message".into())),
    }
}

struct Requester {
    stream: TcpStream,
    connection: zmtp::Connection,
    out: Vec<u8>,
}

impl Requester {
    async fn connect(url: &Url) -> Result<Self> {
        let stream = TcpStream::connect(host_and_port(url)).await?;
        stream.set_nodelay(true)?;
        let mut out = Vec::new();
        let connection = zmtp::Connection::new(SocketType::Req, MAX_REPLY_BYTES, &mut out);
        let mut requester = Self { stream, connection, out };
        ensure!(requester.next_event().await? == Event::Ready, "it did not finish the handshake");
        Ok(requester)
    }

    async fn next_event(&mut self) -> Result<Event> {
        let mut buffer = [0; MAX_REPLY_BYTES];
        loop {
            self.stream.write_all(&std::mem::take(&mut self.out)).await?;
            let read = self.stream.read(&mut buffer).await?;
            ensure!(read > 0, "it closed the connection");
            if let Some(event) = self.connection.receive(&mut &buffer[..read], &mut self.out)? {
                return Ok(event);
            }
        }
    }
}
