//! Printing a send's outcomes, and the exit status that they come to.

use std::collections::BTreeMap;

use anyhow::Result;
use beckon_proto::{MessageId, Name, SendId, State};
use serde::Serialize;

use super::outcomes::{Row, Standing};
use crate::Exit;
use crate::home::Home;
use crate::print::{self, count};
use crate::registry::Send;

/// How much to say, and what counts as going well.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Name only the displays that have already failed.
    Problems,
    /// Name every display.
    Progress,
    /// Name every display. One with no outcome yet has not succeeded.
    Outcomes,
    /// Name every display. One that was not cancelled has not succeeded.
    Cancellation,
}

#[derive(Serialize)]
struct Report<'a> {
    id: SendId,
    action: &'static str,
    displays: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a Name,
    state: Standing,
    #[serde(rename = "final")]
    is_final: bool,
    message_id: MessageId,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_status: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_version: Option<u64>,
}

fn is_unsuccessful(row: &Row) -> bool {
    matches!(row.standing, Standing::Known(state) if state.is_unsuccessful())
}

/// "2 done, 1 expired".
pub fn tally(rows: &[Row]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    rows.iter().for_each(|row| *counts.entry(row.standing).or_default() += 1);
    counts
        .into_iter()
        .map(|(standing, count)| format!("{count} {}", standing.as_str()))
        .collect::<Vec<_>>()
        .join(", ")
}

impl Home {
    pub fn report(&self, send: &Send, rows: &[Row], detail: Detail) -> Result<Exit> {
        if self.json {
            let displays = rows.iter().map(entry).collect();
            print::json(&Report { id: send.id, action: send.instruction.action.name(), displays })?;
        } else {
            print_text(send, rows, detail)?;
        }
        let falls_short = |row: &Row| match detail {
            Detail::Problems | Detail::Progress => is_unsuccessful(row),
            Detail::Outcomes => is_unsuccessful(row) || !row.is_final,
            Detail::Cancellation => !row.standing.never_runs(),
        };
        Ok(match rows {
            _ if rows.iter().any(|row| row.standing == Standing::Spooled) => Exit::Spooled,
            _ if rows.iter().any(falls_short) => Exit::NotAllSucceeded,
            _ => Exit::AllWell,
        })
    }
}

fn entry(row: &Row) -> Entry<'_> {
    Entry {
        name: &row.message.name,
        state: row.standing,
        is_final: row.is_final,
        message_id: row.message.id,
        reason: row.reason.as_deref(),
        exit_status: row.exit_status,
        output: row.output.as_deref(),
        content_version: row.content_version,
    }
}

fn print_text(send: &Send, rows: &[Row], detail: Detail) -> Result<()> {
    let lines = |row: &Row| {
        let remark = match (&row.reason, row.standing) {
            (Some(reason), _) => reason,
            (None, Standing::Known(State::Sent)) if !row.is_final => "written, and not yet acknowledged",
            (None, _) => "",
        };
        let remark = match (row.content_version, remark) {
            (Some(version), "") => format!("has version {version}"),
            (Some(version), _) => format!("has version {version}; {remark}"),
            (None, _) => remark.into(),
        };
        let output = row.output.iter().flat_map(|output| output.lines());
        let output = output.map(|line| [String::new(), String::new(), format!("| {line}")]);
        [[row.message.name.to_string(), row.standing.as_str().into(), remark]]
            .into_iter()
            .chain(output)
            .collect::<Vec<_>>()
    };
    print::table(
        [""; 3],
        rows.iter().filter(|row| detail != Detail::Problems || is_unsuccessful(row)).flat_map(lines),
    )?;
    let (action, displays) = (send.instruction.action.to_string(), count(rows.len(), "display"));
    let at = send
        .instruction
        .act_at
        .map(|at| format!(", to act at {}", print::local_time(at)))
        .unwrap_or_default();
    print::line(format_args!("Send {}: {action} to {displays}{at}: {}.", send.id, tally(rows)))
}
