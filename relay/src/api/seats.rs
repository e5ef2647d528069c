//! A limited number of connections. A newcomer takes the place of the one that has kept the relay waiting longest.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::Notify;

use beckon_sys::lock;

/// The time that a new connection has to show a token, before it is the first to be closed.
const GRACE: Duration = Duration::from_secs(1);
/// A trusted client that has done nothing for this long makes way for one that may yet show a token.
const IDLE: Duration = Duration::from_secs(5);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Stranger,
    Idle,
    Newcomer,
    Active,
}

pub struct Seats {
    capacity: usize,
    taken: Mutex<HashMap<u64, Seat>>,
}

#[derive(Clone)]
pub struct Seat(Arc<Shared>);

struct Shared {
    occupant: Mutex<Occupant>,
    closed: Notify,
}

#[derive(Clone, Copy)]
struct Occupant {
    opened: Instant,
    is_trusted: bool,
    /// Unset while the relay is working for it.
    waited_for_since: Option<Instant>,
}

impl Seat {
    fn new() -> Self {
        let now = Instant::now();
        let occupant = Occupant { opened: now, is_trusted: false, waited_for_since: Some(now) };
        Self(Arc::new(Shared { occupant: Mutex::new(occupant), closed: Notify::new() }))
    }

    /// Its client may use the port.
    pub fn trust(&self) {
        lock(&self.0.occupant).is_trusted = true;
    }

    pub fn is_trusted(&self) -> bool {
        lock(&self.0.occupant).is_trusted
    }

    /// Its client has just done something.
    pub fn touch(&self) {
        lock(&self.0.occupant).waited_for_since = Some(Instant::now());
    }

    /// Nobody takes the seat until the work is done.
    pub async fn keep_during<T>(&self, work: impl Future<Output = T>) -> T {
        lock(&self.0.occupant).waited_for_since = None;
        let done = work.await;
        self.touch();
        done
    }

    pub fn close(&self) {
        self.0.closed.notify_one();
    }

    /// The lowest is closed first.
    fn rank(&self) -> Option<(Rank, Instant)> {
        let Occupant { opened, is_trusted, waited_for_since } = *lock(&self.0.occupant);
        let since = waited_for_since?;
        let rank = match is_trusted {
            false if opened.elapsed() > GRACE => Rank::Stranger,
            false => Rank::Newcomer,
            true if since.elapsed() > IDLE => Rank::Idle,
            true => Rank::Active,
        };
        Some((rank, since))
    }
}

impl Seats {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, taken: Mutex::default() })
    }

    /// Serves a connection until it ends or loses its seat.
    pub fn spawn<F>(self: &Arc<Self>, address: SocketAddr, serve: impl FnOnce(Seat) -> F)
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let Some((number, seat)) = self.take() else {
            return tracing::warn!(%address, "refused a connection: every other has a request under way");
        };
        let (seats, serving) = (self.clone(), serve(seat.clone()));
        tokio::spawn(async move {
            tokio::select! {
                biased;
                ended = serving => if let Err(error) = ended {
                    tracing::debug!(%address, %error, "a connection ended");
                },
                () = seat.0.closed.notified() => tracing::debug!(%address, "closed a connection to make room"),
            }
            lock(&seats.taken).remove(&number);
        });
    }

    fn take(&self) -> Option<(u64, Seat)> {
        let mut taken = lock(&self.taken);
        if taken.len() >= self.capacity {
            let (_, last) = taken.iter().filter_map(|(&number, seat)| Some((seat.rank()?, number))).min()?;
            taken.remove(&last)?.close();
        }
        let (number, seat) = (rand::random(), Seat::new());
        taken.insert(number, seat.clone());
        Some((number, seat))
    }
}
