//! A request to write to the control tables, while it waits for the next commit.

use beckon_proto::api::Refusal;
use rusqlite::Result;

use super::responder::Responder;
use crate::store::{Control, Decision};

/// It is run within a commit, and finished once that commit is durable or has failed.
pub trait ControlWrite: Send {
    fn run(&mut self, control: &mut Control<'_>) -> Result<()>;

    fn finish(self: Box<Self>, committed: Result<(), Refusal>);
}

struct PendingWrite<T, W> {
    write: W,
    decision: Option<Result<T, Refusal>>,
    responder: Responder<T>,
}

pub fn new<T: Send + 'static>(
    responder: Responder<T>,
    write: impl Fn(&mut Control<'_>) -> Decision<T> + Send + 'static,
) -> Box<dyn ControlWrite> {
    Box::new(PendingWrite { write, decision: None, responder })
}

impl<T: Send, W: Fn(&mut Control<'_>) -> Decision<T> + Send> ControlWrite for PendingWrite<T, W> {
    fn run(&mut self, control: &mut Control<'_>) -> Result<()> {
        self.decision = Some((self.write)(control)?);
        Ok(())
    }

    fn finish(self: Box<Self>, committed: Result<(), Refusal>) {
        if let Err(refusal) = committed {
            self.responder.respond(Err(refusal));
        } else if let Some(decision) = self.decision {
            self.responder.respond(decision);
        }
    }
}
