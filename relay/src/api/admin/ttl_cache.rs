//! Reusing an answer for a moment, so that strangers cannot keep the relay busy.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

const FRESH_FOR: Duration = Duration::from_secs(1);

/// Only one answer is worked out at a time, and those who ask meanwhile get that one.
#[derive(Default)]
pub struct TtlCache<T>(Mutex<Option<(Instant, T)>>);

impl<T: Clone> TtlCache<T> {
    pub async fn get(&self, find: impl Future<Output = T>) -> T {
        let mut last = self.0.lock().await;
        if let Some((at, value)) = &*last
            && at.elapsed() < FRESH_FOR
        {
            return value.clone();
        }
        let value = find.await;
        *last = Some((Instant::now(), value.clone()));
        value
    }
}
