//! Room that the cluster keeps in JetStream for the day when it is full.
//!
//! Shortening a log takes writes: a snapshot, and the entry that names it. So the stream holds filler, which
//! can be purged without one, and a flag that says that the filler is whole. A relay whose write fails purges
//! the flag. All relays then refuse new messages, and one of them, the keeper, purges the filler. Once the
//! keeper can write the filler again, it writes the flag.

use std::time::Duration;

use anyhow::Result;
use beckon_sys::Backoff;
use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::broker::{AppendError, NewMessage, Purge};
use super::context::Cluster;

const FILLER: &str = "beckon.reserve.filler";
/// Holds the number of parts.
const FLAG: &str = "beckon.reserve.whole";
/// The last of the reserve, for the one write that stands between a full stream and a purge.
const SPARE: &str = "beckon.reserve.spare";
const PART_BYTES: u64 = 256 * 1024;
const LEAST_PARTS: u64 = 12;
const SPARE_PARTS: u64 = 4;
/// What must fit beyond the filler before messages are taken again.
const HEADROOM_PARTS: u64 = 4;
/// Time for every relay to see that the flag has gone.
const NOTICE: Duration = Duration::from_secs(1);
/// A try at filling takes room from snapshots, so tries grow rarer.
const PAUSES: Backoff = Backoff::new(NOTICE, Duration::from_secs(8));

/// The room for one new snapshot and for some of every shard's outcomes.
pub fn bytes_for(shards: impl Iterator<Item = u64> + Clone) -> u64 {
    shards.clone().max().unwrap_or(0) / 4 * 5 + shards.sum::<u64>() / 8
}

/// Returns whether there was any.
pub async fn release_spare(cluster: &Cluster) -> bool {
    cluster.broker.purge(SPARE, Purge::All).await.is_ok_and(|purged| purged > 0)
}

struct Reserve {
    cluster: Cluster,
    /// While the flag is missing: when the keeper next tries to fill.
    next_try: Option<Instant>,
    pauses: Backoff,
}

/// Looks at the reserve each time that `duty` is set. That has the bytes to keep, while this relay is the keeper.
pub async fn watch(cluster: Cluster, mut duty: watch::Receiver<Option<u64>>) {
    let mut reserve = Reserve { cluster, next_try: None, pauses: PAUSES };
    while duty.changed().await.is_ok() {
        let wanted = duty.borrow().map(|bytes| bytes.div_ceil(PART_BYTES).max(LEAST_PARTS));
        if reserve.cluster.broker.is_connected()
            && let Err(error) = reserve.look(wanted).await
        {
            tracing::debug!(%error, "cannot see to the reserve");
        }
    }
}

impl Reserve {
    async fn look(&mut self, wanted: Option<u64>) -> Result<()> {
        let room = self.cluster.room.clone();
        if room.has_untold_failure() {
            self.purge(FLAG, 0).await?;
        }
        let Some(parts) = self.whole_parts().await? else {
            room.note_reserve_missing();
            return if let Some(wanted) = wanted { self.restore(wanted).await } else { Ok(()) };
        };
        room.note_reserve_whole();
        self.next_try = None;
        self.pauses.reset();
        match wanted {
            Some(wanted) if wanted > parts => self.resize(parts, wanted + wanted / 4).await,
            Some(wanted) if wanted < parts / 2 => self.resize(parts, wanted).await,
            _ => Ok(()),
        }
    }

    async fn whole_parts(&self) -> Result<Option<u64>> {
        let flag = self.cluster.broker.last(FLAG).await?;
        Ok(flag.map(|flag| serde_json::from_slice(&flag.payload).unwrap_or(0)))
    }

    async fn restore(&mut self, wanted: u64) -> Result<()> {
        let at = match self.next_try {
            Some(at) => at,
            // No relay has accepted anything on the strength of a reserve that this one never saw.
            None if !self.cluster.room.is_known() => Instant::now(),
            None => {
                sleep(NOTICE).await;
                self.purge(FILLER, 0).await?;
                Instant::now() + NOTICE
            }
        };
        self.next_try = Some(at);
        if at > Instant::now() {
            return Ok(());
        }
        self.purge(FILLER, 0).await?;
        let started = Instant::now();
        let filled = self.refill(wanted).await;
        if let Err(error) = &filled {
            let mut pause = self.pauses.next_pause();
            if let Some(AppendError::Full) = error.downcast_ref() {
                // A snapshot needs the room, and may take several times as long as the filler.
                pause = pause.max(10 * started.elapsed());
            }
            self.next_try = Some(Instant::now() + pause);
            self.purge(FILLER, 0).await?;
        }
        filled
    }

    async fn refill(&self, wanted: u64) -> Result<()> {
        self.add(FILLER, wanted + HEADROOM_PARTS).await?;
        self.add(SPARE, SPARE_PARTS).await?;
        self.purge(SPARE, SPARE_PARTS * self.pieces()).await?;
        self.declare(wanted).await
    }

    async fn resize(&self, present: u64, wanted: u64) -> Result<()> {
        self.add(FILLER, wanted.saturating_sub(present)).await?;
        self.declare(wanted).await
    }

    /// How many messages a part takes.
    fn pieces(&self) -> u64 {
        PART_BYTES.div_ceil(self.cluster.broker.part_bytes() as u64)
    }

    async fn add(&self, subject: &'static str, parts: u64) -> Result<()> {
        let piece = Bytes::from(vec![0; (PART_BYTES / self.pieces()) as usize]);
        for _ in 0..parts * self.pieces() {
            self.publish(subject, piece.clone()).await?;
        }
        Ok(())
    }

    /// Cuts the filler to this many parts, and tells every relay that it is whole.
    async fn declare(&self, parts: u64) -> Result<()> {
        self.purge(FILLER, parts * self.pieces()).await?;
        self.publish(FLAG, parts.to_string().into()).await?;
        self.cluster.room.note_reserve_whole();
        self.purge(FLAG, 1).await
    }

    async fn publish(&self, subject: &'static str, payload: Bytes) -> Result<()> {
        let message = NewMessage { header: None, payload, expected_last: None };
        let published = self.cluster.broker.append(subject, message).await;
        if let Err(AppendError::Full) = published {
            self.cluster.room.note_failed_write();
        }
        Ok(published.map(drop)?)
    }

    async fn purge(&self, subject: &str, keep: u64) -> Result<()> {
        self.cluster.broker.purge(subject, Purge::AllButLast(keep)).await?;
        Ok(())
    }
}
