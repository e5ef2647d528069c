//! How a shard's reply gets back to whoever asked.

use std::borrow::Cow;

use beckon_proto::api::Refusal;
use tokio::sync::oneshot;

/// How one try at a request went.
pub type Attempt<T> = Result<T, AttemptError>;

#[derive(Debug)]
pub enum AttemptError {
    /// The shard's answer is no.
    Refused(Refusal),
    /// It was certainly not begun, for this reason. Another try may fare better.
    Declined(Cow<'static, str>),
    /// No answer will come, and it may have been carried out.
    Lost,
}

/// Answers one request, once. If it is dropped unused, the attempt is lost.
pub struct Responder<T>(oneshot::Sender<Attempt<T>>);

impl<T> Responder<T> {
    /// Also returns the attempt's outcome.
    pub fn new() -> (Self, impl Future<Output = Attempt<T>> + use<T>) {
        let (sender, receiver) = oneshot::channel();
        (Self(sender), async { receiver.await.unwrap_or(Err(AttemptError::Lost)) })
    }

    /// Passes on what was read, or else responds with why it could not be.
    pub fn unless_refused<Found>(self, read: Result<Found, Refusal>) -> Option<(Self, Found)> {
        match read {
            Ok(found) => Some((self, found)),
            Err(refusal) => {
                self.respond(Err(refusal));
                None
            }
        }
    }

    pub fn respond(self, reply: Result<T, Refusal>) {
        self.end(reply.map_err(AttemptError::Refused));
    }

    pub fn end(self, attempt: Attempt<T>) {
        // The asker may have given up.
        drop(self.0.send(attempt));
    }

    /// Whether nobody waits for the answer any more.
    pub fn is_abandoned(&self) -> bool {
        self.0.is_closed()
    }
}
