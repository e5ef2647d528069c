//! The connections on which queries run, so that none of them delays a commit.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use beckon_sys::lock;
use rusqlite::Connection;
use tokio::sync::Semaphore;

use super::format::FORMAT;
use super::reader::Reader;

const READERS_PER_COST: usize = 2;

/// Each cost has readers of its own, so a `status` never waits behind a search.
#[derive(Clone, Copy)]
pub enum Cost {
    /// It reads a page of rows, or one row for each display.
    Quick,
    /// It may read the whole history.
    Scan,
}

pub struct ReaderPool {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    quick_turns: Arc<Semaphore>,
    scan_turns: Arc<Semaphore>,
}

impl ReaderPool {
    /// Opens one connection now, and the others when queries overlap.
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            path: path.into(),
            idle: Mutex::new(vec![FORMAT.open_reader(path)?]),
            quick_turns: Arc::new(Semaphore::new(READERS_PER_COST)),
            scan_turns: Arc::new(Semaphore::new(READERS_PER_COST)),
        }))
    }

    /// Runs `query` on another thread, once a reader is free. It is given an error if none can be opened.
    pub async fn run<T: Send + 'static>(
        self: Arc<Self>,
        cost: Cost,
        query: impl FnOnce(Result<Reader<'_>>) -> T + Send + 'static,
    ) -> Result<T> {
        let turns = match cost {
            Cost::Quick => &self.quick_turns,
            Cost::Scan => &self.scan_turns,
        };
        let _turn = turns.clone().acquire_owned().await?;
        Ok(tokio::task::spawn_blocking(move || self.lend(query)).await?)
    }

    fn lend<T>(&self, query: impl FnOnce(Result<Reader<'_>>) -> T) -> T {
        let idle = lock(&self.idle).pop();
        let connection = match idle.map_or_else(|| FORMAT.open_reader(&self.path), Ok) {
            Ok(connection) => connection,
            Err(error) => return query(Err(error)),
        };
        let found = query(Ok(Reader(&connection)));
        lock(&self.idle).push(connection);
        found
    }
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;

    use super::*;

    #[test]
    fn a_quick_query_runs_while_every_scan_reader_is_busy() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("outbox.db");
        let _writer = FORMAT.open(&path).unwrap();
        let pool = ReaderPool::open(&path).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let gate = Arc::new(RwLock::new(()));
        let _closed = gate.write().unwrap();
        for _ in 0..2 * READERS_PER_COST {
            let gate = gate.clone();
            runtime.spawn(pool.clone().run(Cost::Scan, move |_| drop(gate.read())));
        }

        let found = runtime.block_on(async {
            while pool.scan_turns.available_permits() > 0 {
                tokio::task::yield_now().await;
            }
            let quick = pool.clone().run(Cost::Quick, |reader| reader.unwrap().name_of("lobby").unwrap());
            tokio::time::timeout(std::time::Duration::from_secs(30), quick).await
        });
        assert_eq!(found.unwrap().unwrap(), None);
    }
}
