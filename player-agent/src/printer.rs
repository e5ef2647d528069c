//! Prints events from a thread of its own: a display must go on working when nobody reads its log.

use std::io::Write;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use beckon_proto::{Timestamp, to_json};
use serde::Serialize;

use crate::device::AgentEvent;

/// Past this, lines are dropped.
const MAX_WAITING_LINES: usize = 4096;
const FINISH_LIMIT: Duration = Duration::from_secs(1);

pub struct Printer {
    lines: SyncSender<String>,
    /// Closes when the thread ends.
    ended: Receiver<()>,
}

impl Printer {
    pub fn start() -> Self {
        let (lines, waiting) = mpsc::sync_channel::<String>(MAX_WAITING_LINES);
        let (running, ended) = mpsc::channel();
        std::thread::spawn(move || {
            for line in waiting {
                drop(writeln!(std::io::stdout(), "{line}"));
            }
            drop(running);
        });
        Self { lines, ended }
    }

    pub fn print(&self, event: &AgentEvent, time: Timestamp) {
        #[derive(Serialize)]
        struct Line<'a> {
            time: String,
            #[serde(flatten)]
            event: &'a AgentEvent,
        }
        drop(self.lines.try_send(to_json(&Line { time: time.to_string(), event })));
    }

    pub fn finish(self) {
        drop(self.lines);
        let _ = self.ended.recv_timeout(FINISH_LIMIT);
    }
}
