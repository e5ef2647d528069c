//! The way into a relay's shards: to the runner of its one shard, or to its node in a cluster.

use beckon_proto::{Now, Transport};
use tokio::sync::{mpsc, oneshot};

use super::connection::ConnectionEvent;
use super::layout::ShardId;
use super::responder::{Attempt, AttemptError};
use super::state::Shard;
use crate::delivery::{ForwardResult, Pace};

/// When this many inputs wait, those who bring more wait too.
pub(super) const INBOX_SIZE: usize = 1024;

/// A request of any type, with its responder.
pub trait Call: Send {
    fn serve(self: Box<Self>, shard: &mut Shard, now: Now) -> rusqlite::Result<()>;

    /// Ends it without serving it.
    fn fail(self: Box<Self>, error: AttemptError);

    /// Whether it adds to what the shard holds, or asks if it could.
    fn needs_room(&self) -> bool;

    fn encode(self: Box<Self>) -> EncodedCall;
}

/// A call as it goes to another relay.
pub struct EncodedCall {
    pub name: &'static str,
    pub json: String,
    /// Takes the reply as JSON. If it is dropped unused, the attempt is lost.
    pub on_reply: Box<dyn FnOnce(Attempt<String>) + Send>,
}

pub enum Input {
    Call(ShardId, Box<dyn Call>),
    Events(Vec<ConnectionEvent>),
    Forwarded(Transport, ForwardResult),
    Pace(Pace),
    /// Dropped as soon as it is read, which is its answer.
    Ping(oneshot::Sender<()>),
    /// The relay will stop before long.
    Leave,
    Stop,
}

/// What is sent after the receiver has gone is dropped: the process is then about to end.
#[derive(Clone)]
pub struct Inbox(mpsc::Sender<Input>);

impl Inbox {
    pub fn new() -> (Self, mpsc::Receiver<Input>) {
        let (sender, receiver) = mpsc::channel(INBOX_SIZE);
        (Self(sender), receiver)
    }

    pub async fn send(&self, input: Input) {
        drop(self.0.send(input).await);
    }

    /// Takes the events, unless the inbox is full.
    pub fn offer(&self, events: &mut Vec<ConnectionEvent>) {
        if let Ok(room) = self.0.try_reserve() {
            room.send(Input::Events(std::mem::take(events)));
        }
    }

    /// Returns once all that was sent before has been read.
    pub async fn ping(&self) {
        let (sender, dropped) = oneshot::channel();
        self.send(Input::Ping(sender)).await;
        drop(dropped.await);
    }

    /// Blocks the thread until the events, and all that was sent before them, have been read.
    pub fn hand_in(&self, events: Vec<ConnectionEvent>) {
        let (sender, dropped) = oneshot::channel();
        drop(self.0.blocking_send(Input::Events(events)));
        drop(self.0.blocking_send(Input::Ping(sender)));
        drop(dropped.blocking_recv());
    }
}
