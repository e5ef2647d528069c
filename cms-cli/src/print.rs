//! Everything that reaches the terminal goes through here, where it is made safe to show.

use std::fmt::Display;
use std::io::{BufWriter, Write, stdout};
use std::time::Duration;

use anyhow::Result;
use beckon_proto::Timestamp;
use beckon_proto::text::printable;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tabwriter::TabWriter;

/// A remark on standard error, which leaves standard output to the report.
pub fn note(text: impl Display) {
    eprintln!("beckon: {}", printable(&text.to_string()));
}

pub fn line(text: impl Display) -> Result<()> {
    Ok(writeln!(stdout(), "{}", printable(&text.to_string()))?)
}

pub fn json(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(stdout(), "{}", beckon_proto::to_json(value))?)
}

/// Prints rows in aligned columns, under `headings` unless they are empty.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let headings = Some(headings.map(String::from)).filter(|headings| !headings.concat().is_empty());
    let mut aligned = TabWriter::new(Vec::new());
    for row in headings.into_iter().chain(rows) {
        writeln!(aligned, "{}", row.map(|cell| printable(&cell).to_string()).join("\t"))?;
    }
    let mut out = BufWriter::new(stdout().lock());
    for line in String::from_utf8(aligned.into_inner()?)?.lines() {
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(out.flush()?)
}

/// Shown on a terminal only, and gone when dropped.
pub fn progress(label: &'static str, total: usize) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{prefix} [{bar:24}] {pos}/{len} {elapsed} {wide_msg}")?
        .progress_chars("=> ");
    let bar = ProgressBar::new(total as u64).with_style(style).with_prefix(label);
    bar.enable_steady_tick(Duration::from_millis(250));
    Ok(bar)
}

/// To the second, in this machine's zone.
pub fn local_time(time: Timestamp) -> String {
    time.to_calendar().to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

/// "1 display", "2 displays".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
