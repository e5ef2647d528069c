//! A month's uptime for each display.

use anyhow::{Result, ensure};
use beckon_proto::Name;
use beckon_proto::uptime::{Month, Uptime};
use serde::Serialize;

use super::home::Home;
use super::import::{group_list, sheet};
use super::selection::Selection;

#[derive(Serialize)]
pub struct DisplayUptime {
    pub name: Name,
    pub groups: Vec<String>,
    /// Of the time that is known. Absent if none is.
    pub online_percent: Option<f64>,
    pub online_seconds: i64,
    pub offline_seconds: i64,
    pub unknown_seconds: i64,
    pub outages: u32,
    pub failed_instructions: u32,
}

/// In order of name.
pub fn report(home: &mut Home, selection: &Selection, month: Month) -> Result<Vec<DisplayUptime>> {
    let this_month = Month::of(beckon_sys::wall_clock());
    let oldest = this_month.plus(-Month::KEPT);
    ensure!(
        (oldest..=this_month).contains(&month),
        "the relay keeps the months from {oldest} to {this_month}"
    );
    let displays = selection.resolve(home)?;
    let channels: Vec<_> = displays.iter().map(|display| display.channel.clone()).collect();
    let figures = home.relay.uptime(&channels, month)?;
    let mut memberships = home.registry.memberships()?;
    let mut rows = Vec::new();
    for (display, uptime) in displays.into_iter().zip(figures) {
        rows.push(DisplayUptime {
            name: display.name,
            groups: memberships.remove(&display.row).unwrap_or_default(),
            online_percent: online_percent(uptime),
            online_seconds: uptime.online_ms / 1000,
            offline_seconds: uptime.offline_ms / 1000,
            unknown_seconds: uptime.unknown_ms / 1000,
            outages: uptime.outages,
            failed_instructions: uptime.failures,
        });
    }
    Ok(rows)
}

/// Rounded down to hundredths, so that 100 means all of the time.
fn online_percent(uptime: Uptime) -> Option<f64> {
    let hundredths = (uptime.online_ms * 10_000).checked_div(uptime.online_ms + uptime.offline_ms)?;
    Some(hundredths as f64 / 100.0)
}

pub fn to_csv(rows: Vec<DisplayUptime>) -> Result<Vec<u8>> {
    let headings = [
        "name",
        "groups",
        "online_percent",
        "online_seconds",
        "offline_seconds",
        "unknown_seconds",
        "outages",
        "failed_instructions",
    ];
    let cells = |row: DisplayUptime| {
        [
            sheet::text(row.name.to_string()),
            sheet::text(group_list::join(&row.groups)),
            row.online_percent.map(|percent| format!("{percent:.2}")).unwrap_or_default(),
            row.online_seconds.to_string(),
            row.offline_seconds.to_string(),
            row.unknown_seconds.to_string(),
            row.outages.to_string(),
            row.failed_instructions.to_string(),
        ]
    };
    sheet::write(headings, rows.into_iter().map(cells))
}
