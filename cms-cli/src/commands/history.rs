//! `history`.

use anyhow::Result;
use serde_json::json;

use super::arguments::HistoryArguments;
use super::exit::Exit;
use super::invocation::Invocation;
use super::print::{self, local_time, or_dash};
use crate::fleet::history::{self, HistoryFilter, HistoryItem};

pub fn run(cli: &Invocation, arguments: HistoryArguments) -> Result<Exit> {
    let HistoryArguments { targets, state, since, until, limit, before } = arguments;
    let filter = HistoryFilter { selection: targets.into(), states: state, since, until, before, limit };
    let page = history::page(&mut cli.open_home_caught_up()?, filter)?;
    if cli.json {
        print::json(&json!(page))?;
        return Ok(Exit::AllWell);
    }
    let headings = ["ACCEPTED", "DISPLAY", "SEND", "INSTRUCTION", "STATE", "REASON"];
    print::table(headings, page.messages.into_iter().map(row))?;
    if let Some(position) = page.before {
        print::note(format_args!("for the next page, add --before {position}"));
    }
    Ok(Exit::AllWell)
}

fn row(item: HistoryItem) -> [String; 6] {
    [
        local_time(item.accepted),
        item.name,
        or_dash(item.send),
        item.instruction.unwrap_or_else(|| format!("(qos {})", item.qos.level())),
        item.state.to_string(),
        item.reason.unwrap_or_default(),
    ]
}
