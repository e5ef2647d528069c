//! A shard's parts, and the three ways in which a request uses them: at once, in a query, or in a commit.

use std::collections::VecDeque;
use std::time::Duration;

use beckon_proto::api::{Refusal, RefusedItem};
use beckon_proto::link::Downstream;
use beckon_proto::returned_file::FilePart;
use beckon_proto::{Channel, Now};
use beckon_sys::store::is_damage;
use foldhash::HashSet;
use rusqlite::Result;
use slab::Slab;

use super::outputs::{Outputs, Query};
use crate::delivery::relay_faults::UNREADABLE;
use crate::delivery::{Core, Records, SessionId, Ticket};
use crate::shard::activity::Activity;
use crate::shard::bursts::Bursts;
use crate::shard::config::ShardConfig;
use crate::shard::control_write::{self, ControlWrite};
use crate::shard::responder::Responder;
use crate::store::{Control, Cost, Decision, Reader, SlotWrite, Store};

#[derive(Default)]
pub(super) struct CommitParts {
    /// Set in the turn that commits them.
    pub records: Option<Box<Records>>,
    pub control_writes: Vec<Box<dyn ControlWrite>>,
    pub slot_writes: Vec<SlotWrite>,
    /// For agents, if the commit works.
    pub frames: Vec<(SessionId, Downstream)>,
    pub close_on_failure: Vec<(SessionId, &'static str)>,
}

type Deferred = Box<dyn FnOnce(&mut Shard, Now) -> Result<()> + Send>;

/// Nothing leaves a shard before what it rests on is durable.
///
/// Give it requests and events between turns. A turn is [`Self::advance`] and [`Self::commit`]; and if there was
/// a commit, making its log entry durable and [`Self::finish_commit`].
///
/// An error from any method means that the store is damaged, and nothing more may be written to it.
pub struct Shard {
    pub core: Core,
    pub(in crate::shard) store: Store,
    pub(in crate::shard) config: ShardConfig,
    pub(in crate::shard) activity: Activity,
    pub(in crate::shard) bursts: Bursts,
    /// By ticket: those who wait for the core's answer.
    pub(super) askers: Slab<Responder<Vec<RefusedItem>>>,
    /// What the next turn will commit, beside the core's records.
    pub(super) gathering: CommitParts,
    /// The channels whose slots have writes that are not committed yet.
    pub(super) changing_slots: HashSet<Channel>,
    /// What must wait for that commit.
    pub(super) deferred: Vec<Deferred>,
    pub(super) file_parts: VecDeque<(SessionId, Channel, FilePart)>,
    pub(super) outputs: Outputs,
    pub(super) failure: Option<String>,
    pub(super) upkeep_not_before: Duration,
    /// Whether the store has been told that the connections which it has on record are over.
    pub(super) has_begun_run: bool,
    /// The uptime at which to commit even with nothing to write, to show that the relay still ran.
    pub(super) keepalive_at: Duration,
}

impl Shard {
    pub fn restore(store: Store, config: ShardConfig, now: Now) -> Result<Self> {
        let mut core = Core::new(config.limits.clone(), store.next_position());
        store.reader().visit_unfinished(|stored| core.restore(stored, now))?;
        Ok(Self {
            core,
            store,
            activity: Activity::new(config.max_events, now.wall),
            config,
            bursts: Bursts::default(),
            askers: Slab::new(),
            gathering: CommitParts::default(),
            changing_slots: HashSet::default(),
            deferred: Vec::new(),
            file_parts: VecDeque::new(),
            outputs: Outputs::default(),
            failure: None,
            upkeep_not_before: Duration::ZERO,
            has_begun_run: false,
            keepalive_at: Duration::ZERO,
        })
    }

    /// For short reads on the shard's own thread.
    pub fn reader(&self) -> Reader<'_> {
        self.store.reader()
    }

    pub fn into_store(self) -> Store {
        self.store
    }

    /// Why the store cannot be written, if it cannot.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// From now on, keeps no more history than this.
    pub fn limit_history(&mut self, bytes: u64) {
        self.config.retention.bytes = bytes;
        self.store.begin_sweep();
    }

    /// The ticket under which the core's answer will reach `responder`.
    pub(in crate::shard) fn ticket_for(&mut self, responder: Responder<Vec<RefusedItem>>) -> Ticket {
        self.askers.insert(responder)
    }

    /// Answers with what `read` finds. It runs on another thread, and so delays no delivery.
    pub(in crate::shard) fn query<T: Send + 'static>(
        &mut self,
        cost: Cost,
        responder: Responder<T>,
        read: impl FnOnce(Reader<'_>) -> Result<T> + Send + 'static,
    ) -> Result<()> {
        let query: Query = Box::new(move |reader| {
            if responder.is_abandoned() {
                return Box::new(|| ());
            }
            let found = reader.and_then(|reader| Ok(read(reader)?));
            Box::new(|| responder.respond(found.map_err(unreadable)))
        });
        self.outputs.queries.push((cost, query));
        Ok(())
    }

    /// Runs `write` in the next commit, and answers once that is durable.
    pub(in crate::shard) fn write<T: Send + 'static>(
        &mut self,
        responder: Responder<T>,
        write: impl Fn(&mut Control<'_>) -> Decision<T> + Send + 'static,
    ) -> Result<()> {
        self.gathering.control_writes.push(control_write::new(responder, write));
        Ok(())
    }

    /// Turns a read's passing fault into a refusal.
    pub(in crate::shard) fn or_refuse<T>(read: Result<T>) -> Decision<T> {
        Ok(survive(read)?.map_err(unreadable))
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::unavailable(format_args!("{UNREADABLE}: {cause}"))
}

/// Separates damage, which ends the relay, from faults that may pass, such as a full disk.
pub(super) fn survive<T>(result: Result<T>) -> Result<Result<T, String>> {
    match result {
        Err(error) if is_damage(&error) => Err(error),
        other => Ok(other.map_err(|error| error.to_string())),
    }
}
