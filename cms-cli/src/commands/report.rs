//! `report`.

use std::io::{Write, stdout};
use std::time::Duration;

use anyhow::Result;
use beckon_proto::text::show_duration;
use beckon_proto::uptime::Month;
use serde_json::json;

use super::arguments::ReportArguments;
use super::exit::Exit;
use super::invocation::Invocation;
use super::print::{self, or_dash};
use crate::fleet::uptime::{self, DisplayUptime};

pub fn run(cli: &Invocation, arguments: ReportArguments) -> Result<Exit> {
    let month = arguments.month.unwrap_or_else(|| Month::of(beckon_sys::wall_clock()));
    let rows = uptime::report(&mut cli.open_home_caught_up()?, &arguments.targets.into(), month)?;
    if arguments.csv {
        stdout().write_all(&uptime::to_csv(rows)?)?;
    } else if cli.json {
        print::json(&json!({"month": month, "displays": rows}))?;
    } else {
        let headings = ["NAME", "ONLINE", "OFFLINE", "UNKNOWN", "OUTAGES", "FAILED", "GROUPS"];
        print::table(headings, rows.into_iter().map(row))?;
    }
    Ok(Exit::AllWell)
}

fn row(display: DisplayUptime) -> [String; 7] {
    let length = |seconds: i64| show_duration(Duration::from_secs(seconds.unsigned_abs())).to_string();
    [
        display.name.to_string(),
        or_dash(display.online_percent.map(|percent| format!("{percent:.2}%"))),
        length(display.offline_seconds),
        length(display.unknown_seconds),
        display.outages.to_string(),
        display.failed_instructions.to_string(),
        display.groups.join(", "),
    ]
}
