//! Printing a send's outcomes, and the exit status that they come to.

use std::collections::BTreeMap;

use anyhow::Result;
use beckon_proto::{MessageId, Name, SendId, State};
use serde::Serialize;

use super::outcomes::{DisplayOutcome, Status};
use crate::Exit;
use crate::home::Home;
use crate::print::{self, count};
use crate::registry::SendRecord;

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
    displays: Vec<OutcomeView<'a>>,
}

#[derive(Serialize)]
struct OutcomeView<'a> {
    name: &'a Name,
    state: Status,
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

fn is_unsuccessful(row: &DisplayOutcome) -> bool {
    matches!(row.status, Status::Known(state) if state.is_unsuccessful())
}

/// "2 done, 1 expired".
pub fn tally(rows: &[DisplayOutcome]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    rows.iter().for_each(|row| *counts.entry(row.status).or_default() += 1);
    counts
        .into_iter()
        .map(|(status, count)| format!("{count} {}", status.as_str()))
        .collect::<Vec<_>>()
        .join(", ")
}

impl Home {
    pub fn report(&self, send: &SendRecord, rows: &[DisplayOutcome], detail: Detail) -> Result<Exit> {
        if self.json {
            let displays = rows.iter().map(entry).collect();
            print::json(&Report { id: send.id, action: send.instruction.action.name(), displays })?;
        } else {
            print_text(send, rows, detail)?;
        }
        let falls_short = |row: &DisplayOutcome| match detail {
            Detail::Problems | Detail::Progress => is_unsuccessful(row),
            Detail::Outcomes => is_unsuccessful(row) || !row.is_final,
            Detail::Cancellation => !row.status.never_runs(),
        };
        Ok(match rows {
            _ if rows.iter().any(|row| row.status == Status::Spooled) => Exit::Spooled,
            _ if rows.iter().any(falls_short) => Exit::NotAllSucceeded,
            _ => Exit::AllWell,
        })
    }
}

fn entry(row: &DisplayOutcome) -> OutcomeView<'_> {
    OutcomeView {
        name: &row.message.name,
        state: row.status,
        is_final: row.is_final,
        message_id: row.message.id,
        reason: row.reason.as_deref(),
        exit_status: row.exit_status,
        output: row.output.as_deref(),
        content_version: row.content_version,
    }
}

fn print_text(send: &SendRecord, rows: &[DisplayOutcome], detail: Detail) -> Result<()> {
    let lines = |row: &DisplayOutcome| {
        let remark = match (&row.reason, row.status) {
            (Some(reason), _) => reason,
            (None, Status::Known(State::Sent)) if !row.is_final => "written, and not yet acknowledged",
            (None, _) => "",
        };
        let remark = match (row.content_version, remark) {
            (Some(version), "") => format!("has version {version}"),
            (Some(version), _) => format!("has version {version}; {remark}"),
            (None, _) => remark.into(),
        };
        let output = row.output.iter().flat_map(|output| output.lines());
        let output = output.map(|line| [String::new(), String::new(), format!("| {line}")]);
        [[row.message.name.to_string(), row.status.as_str().into(), remark]]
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
