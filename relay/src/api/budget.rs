//! A fixed amount of memory, shared by the requests that are being read, carried out or answered.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};

/// What a request may use without asking, so that large ones never hold up small ones.
const FREE_BYTES: usize = 32 * 1024;
/// How long a client has to finish a request that it has begun, or to take a reply.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long it has if others are waiting for the memory that it holds.
const PATIENCE_WHEN_SHORT: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub struct Budget {
    bytes: Arc<Semaphore>,
    capacity: usize,
    /// One request at a time may have all that it needs, so those that each hold a part cannot block one another.
    overdraft: Arc<Semaphore>,
    waiting: AtomicUsize,
}

/// One request's part of a budget.
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
    /// Since when it has been up to the client.
    since: Instant,
}

struct Waiting<'a>(&'a AtomicUsize);

impl<'a> Waiting<'a> {
    fn begin(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Budget {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self {
            bytes: Arc::new(Semaphore::new(capacity)),
            capacity,
            overdraft: Arc::new(Semaphore::new(1)),
            waiting: AtomicUsize::new(0),
        })
    }

    /// Holds nothing until it is resized.
    pub fn reserve(self: &Arc<Self>) -> Reservation {
        Reservation { budget: self.clone(), bytes: None, overdraft: None, since: Instant::now() }
    }
}

impl Reservation {
    fn held(&self) -> usize {
        self.bytes.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
    }

    pub fn is_empty(&self) -> bool {
        self.held() == 0 && self.overdraft.is_none()
    }

    /// How much more than it holds these bytes need, if the budget has as much in all.
    fn shortfall(&self, bytes: usize) -> Option<u32> {
        let needed = bytes.saturating_sub(FREE_BYTES);
        (needed <= self.budget.capacity).then(|| needed.saturating_sub(self.held()) as u32)
    }

    fn add(&mut self, more: OwnedSemaphorePermit) {
        self.overdraft = None;
        match &mut self.bytes {
            Some(held) => held.merge(more),
            None => self.bytes = Some(more),
        }
    }

    fn overdraw(&mut self, overdraft: OwnedSemaphorePermit) {
        self.overdraft = Some(overdraft);
        self.bytes = None;
    }

    /// Returns whether it now covers this many bytes.
    pub fn try_resize(&mut self, bytes: usize) -> bool {
        let spare = self.held().saturating_sub(bytes.saturating_sub(FREE_BYTES));
        drop(self.bytes.as_mut().and_then(|held| held.split(spare)));
        let shared = self.budget.bytes.clone();
        if let Some(more) = self.shortfall(bytes).and_then(|more| shared.try_acquire_many_owned(more).ok()) {
            self.add(more);
            return true;
        }
        if let Ok(overdraft) = self.budget.overdraft.clone().try_acquire_owned() {
            self.overdraw(overdraft);
        }
        self.overdraft.is_some()
    }

    /// Waits until it covers this many bytes.
    pub async fn resize(&mut self, bytes: usize) {
        if self.try_resize(bytes) {
            return;
        }
        let (budget, shortfall) = (self.budget.clone(), self.shortfall(bytes));
        let _waiting = Waiting::begin(&budget.waiting);
        let more = budget.bytes.clone().acquire_many_owned(shortfall.unwrap_or(0));
        tokio::select! {
            Ok(more) = more, if shortfall.is_some() => self.add(more),
            Ok(overdraft) = budget.overdraft.clone().acquire_owned() => self.overdraw(overdraft),
        }
        self.start_clock();
    }

    /// Keeps what it holds until the other budget has these bytes for it.
    pub async fn move_to(&mut self, budget: &Arc<Budget>, bytes: usize) {
        if !Arc::ptr_eq(&self.budget, budget) {
            let mut moved = budget.reserve();
            moved.resize(bytes).await;
            *self = moved;
        }
    }

    pub fn start_clock(&mut self) {
        self.since = Instant::now();
    }

    /// Waits for something that is up to the client. Gives nothing if the client takes too long.
    pub async fn wait_for<T>(&self, client: impl Future<Output = T>) -> Option<T> {
        let overdue = async {
            while self.since.elapsed() < self.patience() {
                sleep(LOOK_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            done = client => Some(done),
            () = overdue => None,
        }
    }

    fn patience(&self) -> Duration {
        let is_in_the_way = !self.is_empty() && self.budget.waiting.load(Ordering::Relaxed) > 0;
        if is_in_the_way { PATIENCE_WHEN_SHORT } else { PATIENCE }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_request_at_a_time_goes_past_the_budget() {
        const MEGABYTE: usize = 1 << 20;
        let budget = Budget::new(4 * MEGABYTE);
        let [mut first, mut second, mut third] = [(); 3].map(|()| budget.reserve());
        assert!(first.try_resize(3 * MEGABYTE));
        assert!(second.try_resize(50 * MEGABYTE));
        assert!(!third.try_resize(2 * MEGABYTE));
        assert!(!first.try_resize(5 * MEGABYTE));
        assert!(third.try_resize(FREE_BYTES) && third.is_empty());

        assert!(second.try_resize(MEGABYTE));
        assert!(third.try_resize(50 * MEGABYTE));
        drop((first, second, third));
        assert_eq!(budget.bytes.available_permits(), 4 * MEGABYTE);
    }
}
