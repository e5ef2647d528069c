//! Logs go to standard error, as text or as JSON lines.

use std::collections::HashMap;
use std::io::{IsTerminal, stderr};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

pub use tracing::Level;
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry, reload};

/// Lines of one kind in one period. The rest are counted, so that no client can flood the log.
const MAX_LINES: u64 = 30;
const PERIOD: Duration = Duration::from_secs(10);

/// For each kind of line: how many came in this period, and its message once there were too many.
static SEEN: LazyLock<Mutex<HashMap<Identifier, (u64, String)>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub struct Logging(reload::Handle<Targets, Registry>);

impl Logging {
    pub fn start(level: Level, format: Format) -> Self {
        // Reporting a failed write would panic where the log's own disk is the full one.
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(stderr)
            .with_target(false)
            .log_internal_errors(false);
        let layer = match format {
            Format::Text => layer.with_ansi(stderr().is_terminal()).boxed(),
            Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
        };
        let (filter, handle) = reload::Layer::new(filter(level));
        tracing_subscriber::registry().with(filter).with(Throttle).with(layer).init();
        std::thread::spawn(report_omissions);
        Self(handle)
    }

    pub fn set_level(&self, level: Level) {
        // It fails only once the subscriber has gone, and a global one never does.
        drop(self.0.reload(filter(level)));
    }
}

/// Libraries' debug logs quote whole frames, keys and channels included.
fn filter(level: Level) -> Targets {
    Targets::new().with_target("beckon", level).with_default(level.min(Level::WARN))
}

struct Throttle;

impl<S: Subscriber> Layer<S> for Throttle {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        // Whoever asks for debug lines wants every one.
        if *event.metadata().level() >= Level::DEBUG {
            return true;
        }
        let mut seen = SEEN.lock().unwrap_or_else(PoisonError::into_inner);
        let (count, message) = seen.entry(event.metadata().callsite()).or_default();
        *count += 1;
        if *count == MAX_LINES + 1 {
            event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
                if field.name() == "message" {
                    *message = format!("{value:?}");
                }
            });
        }
        *count <= MAX_LINES
    }
}

fn report_omissions() {
    loop {
        std::thread::sleep(PERIOD);
        let seen = std::mem::take(&mut *SEEN.lock().unwrap_or_else(PoisonError::into_inner));
        for (count, like) in seen.into_values().filter(|&(count, _)| count > MAX_LINES) {
            tracing::warn!(lines = count - MAX_LINES, like, "left out of the log");
        }
    }
}
