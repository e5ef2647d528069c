//! Logs go to standard error, as text or as JSON lines.

use std::io::{IsTerminal, stderr};

pub use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn start(level: Level, format: Format) {
    // Libraries' debug logs quote whole frames, keys and channels included.
    let filter = Targets::new().with_target("beckon", level).with_default(level.min(Level::WARN));
    // Reporting a failed write would panic where the log's own disk is the full one.
    let layer =
        tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let layer = match format {
        Format::Text => layer.with_ansi(stderr().is_terminal()).boxed(),
        Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}
