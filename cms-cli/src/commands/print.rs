//! Everything that reaches the terminal goes through here, where it is made safe to show.

use std::fmt::Display;
use std::io::{BufWriter, Write, stdout};

use anyhow::Result;
use beckon_proto::Timestamp;
use beckon_proto::text::printable;
use serde::Serialize;
use tabwriter::TabWriter;

/// A remark on standard error, which leaves standard output to the report.
pub fn note(text: impl Display) {
    eprintln!("beckon: {}", printable(&text.to_string()));
}

pub fn line(text: impl Display) -> Result<()> {
    Ok(writeln!(stdout(), "{}", printable(&text.to_string()))?)
}

pub fn lines(texts: &[String]) -> Result<()> {
    let mut out = BufWriter::new(stdout().lock());
    for text in texts {
        writeln!(out, "{}", printable(text))?;
    }
    Ok(out.flush()?)
}

pub fn json(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(stdout(), "{}", beckon_proto::to_json(value))?)
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    columns(std::iter::once(headings.map(String::from)).chain(rows))
}

/// Prints rows with their cells aligned.
pub fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut aligned = TabWriter::new(Vec::new());
    for row in rows {
        writeln!(aligned, "{}", row.map(|cell| printable(&cell).to_string()).join("\t"))?;
    }
    let mut out = BufWriter::new(stdout().lock());
    for line in String::from_utf8(aligned.into_inner()?)?.lines() {
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(out.flush()?)
}

/// To the second, in this machine's zone.
pub fn local_time(time: Timestamp) -> String {
    time.to_calendar().to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}
