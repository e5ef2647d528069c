//! A fixed amount of memory, shared by the requests that are being read, carried out or answered.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};

/// What a request may use without asking, so that large ones never hold up small ones.
const FREE_BYTES: usize = 32 * 1024;
/// How long a client has to finish a request that it has begun, or to take a reply.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long it has if others are waiting for the memory that it holds.
const CONTENDED_CLIENT_TIMEOUT: Duration = Duration::from_secs(3);
const CHECK_EVERY: Duration = Duration::from_millis(250);

/// Its reservations together never hold more than `capacity`, but for the one that has the overdraft.
pub struct Budget {
    bytes: Arc<Semaphore>,
    capacity: usize,
    /// One request at a time may have all that it needs, so those that each hold a part cannot block one another.
    overdraft: Arc<Semaphore>,
    /// How many reservations are waiting for memory.
    waiting: AtomicUsize,
}

/// One request's part of a budget: some of its bytes, or its overdraft. Dropping it gives them back.
///
/// Call [`Self::resize`] as the request or its reply grows. Put every wait for the client inside
/// [`Self::wait_for`], so that a slow client cannot keep the memory.
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
    /// Since when it has been up to the client.
    since: Instant,
}

/// Counts one waiter for as long as it lives, even if the wait is cancelled.
struct WaiterGuard<'a>(&'a AtomicUsize);

impl<'a> WaiterGuard<'a> {
    fn begin(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for WaiterGuard<'_> {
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
        if needed > self.budget.capacity {
            return None;
        }
        Some(needed.saturating_sub(self.held()) as u32)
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
        let needed = bytes.saturating_sub(FREE_BYTES);
        let spare = self.held().saturating_sub(needed);
        if let Some(held) = &mut self.bytes {
            drop(held.split(spare));
        }
        if let Some(shortfall) = self.shortfall(bytes)
            && let Ok(more) = self.budget.bytes.clone().try_acquire_many_owned(shortfall)
        {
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
        let budget = self.budget.clone();
        let shortfall = self.shortfall(bytes);
        let _waiting = WaiterGuard::begin(&budget.waiting);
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

    /// The client's time starts now.
    pub fn start_clock(&mut self) {
        self.since = Instant::now();
    }

    /// Waits for something that is up to the client. Gives nothing if the client takes too long.
    pub async fn wait_for<T>(&self, client: impl Future<Output = T>) -> Option<T> {
        let overdue = async {
            while self.since.elapsed() < self.client_timeout() {
                sleep(CHECK_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            done = client => Some(done),
            () = overdue => None,
        }
    }

    fn client_timeout(&self) -> Duration {
        let is_contended = !self.is_empty() && self.budget.waiting.load(Ordering::Relaxed) > 0;
        if is_contended { CONTENDED_CLIENT_TIMEOUT } else { CLIENT_TIMEOUT }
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
