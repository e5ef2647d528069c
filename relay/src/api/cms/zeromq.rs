//! The REP socket.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use beckon_proto::api::{Dialect, Head, MAX_REQUEST_BYTES, Refusal};
use beckon_proto::zmtp::{self, Event, SocketType};
use bytes::Buf;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::access::Caller;
use super::handler::{Answer, Handled};
use super::{Cms, too_large};
use crate::api::budget::Reservation;
use crate::api::limiter::ConnectionPermit;

const TOO_SLOW: &str = "the sender kept the relay waiting";

/// One sender's connection. Each request is answered before the next is looked at.
struct CmsConnection {
    cms: Arc<Cms>,
    stream: TcpStream,
    caller: Caller,
    permit: ConnectionPermit,
}

impl Cms {
    pub fn serve_zmq(self: &Arc<Self>, stream: TcpStream, address: SocketAddr) {
        self.serve(stream, address, serve);
    }
}

async fn serve(cms: Arc<Cms>, stream: TcpStream, caller: Caller, permit: ConnectionPermit) -> Result<()> {
    let mut sender = CmsConnection { cms, stream, caller, permit };
    let mut out = Vec::new();
    let mut connection = zmtp::Connection::new(SocketType::Rep, MAX_REQUEST_BYTES, &mut out);
    let mut buffer = Vec::with_capacity(16 * 1024);
    let mut memory = sender.reserve();
    let mut is_open = false;
    loop {
        let unwritten = std::mem::take(&mut out);
        memory.wait_for(sender.stream.write_all(&unwritten)).await.context(TOO_SLOW)??;
        drop(unwritten);
        buffer.clear();
        let reading = sender.stream.read_buf(&mut buffer);
        if is_open && connection.buffered_bytes() == 0 {
            // Between requests it holds no memory, and may be quiet for as long as it likes.
            reading.await?;
            memory = sender.reserve();
        } else {
            memory.wait_for(reading).await.context(TOO_SLOW)??;
        }
        if buffer.is_empty() {
            return Ok(());
        }
        let mut input = buffer.as_slice();
        while let Some(event) = connection.receive(&mut input, &mut out)? {
            is_open = true;
            let (frames, is_whole) = match event {
                Event::Message(frames) => (frames, true),
                Event::Oversized(frames) => (frames, false),
                _ => continue,
            };
            sender.reply(frames, is_whole, std::mem::take(&mut out), memory).await?;
            memory = sender.reserve();
        }
        // A buffer that grows may have as much room again.
        memory.resize(2 * connection.buffered_bytes()).await;
    }
}

impl CmsConnection {
    fn reserve(&self) -> Reservation {
        let budget =
            if self.permit.is_trusted() { &self.cms.budget } else { &self.cms.unauthenticated_budget };
        budget.reserve()
    }

    /// The reply follows what is in `out`.
    async fn reply(
        &mut self,
        mut frames: Vec<Vec<u8>>,
        is_whole: bool,
        mut out: Vec<u8>,
        mut memory: Reservation,
    ) -> Result<()> {
        // Everything up to the empty frame is the sender's own, and goes back with the reply.
        let delimiter = frames.iter().position(Vec::is_empty).context("a request has no delimiter frame")?;
        let text = request_text(frames.split_off(delimiter + 1), is_whole);
        let (dialect, answer) = self.answer(text, &mut memory).await;
        let answer = answer.unwrap_or_else(|refusal| Answer::refusal(refusal, self.caller.address));
        let body = answer.into_frame(dialect);
        zmtp::put_message_head(&mut out, &frames, body.len());
        drop(frames);
        memory.resize(out.len() + body.len()).await;
        memory.start_clock();
        let mut reply = Buf::chain(out.as_slice(), body.as_bytes());
        Ok(memory.wait_for(self.stream.write_all_buf(&mut reply)).await.context(TOO_SLOW)??)
    }

    async fn answer(&self, text: Result<Vec<u8>, Refusal>, memory: &mut Reservation) -> Handled {
        if !self.cms.access.knows(self.caller) {
            let (dialect, token) = Head::skim(text.as_deref().unwrap_or_default());
            if let Err(refusal) = self.cms.access.check(self.caller, token.as_deref(), false).await {
                return (dialect, Err(refusal));
            }
        }
        let text = match text {
            Ok(text) => text,
            Err(refusal) => return (Dialect::Xibo, Err(refusal)),
        };
        self.permit.trust();
        memory.move_to(&self.cms.budget, text.capacity()).await;
        self.permit.keep_during(self.cms.handler.answer(text, memory)).await
    }
}

fn request_text(mut frames: Vec<Vec<u8>>, is_whole: bool) -> Result<Vec<u8>, Refusal> {
    if !is_whole {
        return Err(too_large());
    }
    if frames.len() != 1 {
        return Err(Refusal::invalid("a request is exactly one frame"));
    }
    Ok(frames.remove(0))
}
