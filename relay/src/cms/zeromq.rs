//! The REP socket.

use std::sync::Arc;

use anyhow::{Context, Result};
use beckon_proto::api::{Dialect, Head, MAX_REQUEST_BYTES, Refusal, RefusalKind, Reply};
use beckon_proto::zmtp::{self, Event, SocketType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};

use super::access::Caller;
use super::{Cms, LARGE_REQUEST_BYTES, REQUEST_LIMIT, too_large};

pub async fn serve(cms: Arc<Cms>, mut stream: TcpStream, caller: Caller) -> Result<()> {
    let mut out = Vec::new();
    let mut connection = zmtp::Connection::new(SocketType::Rep, MAX_REQUEST_BYTES, &mut out);
    let mut buffer = Vec::with_capacity(16 * 1024);
    let mut large_turn = None;
    // Only a caller that may send can stay connected with nothing to say.
    let mut may_idle = false;
    let mut deadline = Some(Instant::now() + REQUEST_LIMIT);
    loop {
        if !out.is_empty() {
            timeout(REQUEST_LIMIT, stream.write_all(&std::mem::take(&mut out))).await??;
        }
        buffer.clear();
        let reading = stream.read_buf(&mut buffer);
        let read = match deadline {
            Some(deadline) => {
                timeout_at(deadline, reading).await.context("no whole request came in time")??
            }
            None => reading.await?,
        };
        if read == 0 {
            return Ok(());
        }
        let mut input = buffer.as_slice();
        while let Some(event) = connection.receive(&mut input, &mut out)? {
            let (mut frames, oversized) = match event {
                Event::Message(frames) => (frames, false),
                Event::Oversized(frames) => (frames, true),
                _ => {
                    may_idle = caller.is_known;
                    continue;
                }
            };
            // Everything up to the empty frame is the sender's own, and goes back with the reply.
            let delimiter =
                frames.iter().position(Vec::is_empty).context("a request has no delimiter frame")?;
            let body = frames.split_off(delimiter + 1);
            let (dialect, reply) = answer(&cms, caller, (!oversized).then_some(&body)).await;
            may_idle |= !matches!(reply, Reply::Refused(Refusal { kind: RefusalKind::Forbidden, .. }));
            frames.push(reply.to_frame(dialect).into_bytes());
            zmtp::put_message(&mut out, &frames);
            (large_turn, deadline) = (None, None);
        }
        deadline = match may_idle && connection.buffered_bytes() == 0 {
            true => None,
            false => deadline.or_else(|| Some(Instant::now() + REQUEST_LIMIT)),
        };
        if connection.buffered_bytes() > LARGE_REQUEST_BYTES && large_turn.is_none() {
            large_turn = Some(cms.pool(caller).large_requests.acquire().await?);
        }
    }
}

/// `body` is absent if it was too large to keep.
async fn answer(cms: &Arc<Cms>, caller: Caller, body: Option<&Vec<Vec<u8>>>) -> (Dialect, Reply) {
    let head = match body.map(Vec::as_slice) {
        Some([frame]) => Head::read(frame),
        Some(_) => Err(Refusal::invalid("a request is exactly one frame")),
        None => Err(too_large()),
    };
    let dialect = head.as_ref().map_or(Dialect::Xibo, Head::dialect);
    let token = head.as_ref().ok().and_then(|head| head.token.as_deref());
    let request = cms.access.check(caller, token, false).and(head).and_then(Head::into_request);
    (dialect, cms.answer(request, caller).await)
}
