//! One subcommand of `send` and `set` for each action.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use beckon_proto::text::parse_duration;
use beckon_proto::{Action, ChangeMode, Code, Criterion};
use clap::Subcommand;

use crate::fleet::sends::MAX_CRITERION_BYTES;
use crate::fleet::{Home, publish};

#[derive(Subcommand, Clone)]
pub enum ActionArguments {
    /// Collect content now
    CollectNow {
        /// A folder given to `beckon publish`: an agent succeeds only once it has that version
        #[arg(long, value_name = "DIR")]
        published: Option<PathBuf>,
    },
    /// Run a command that the display's own configuration names
    Command { code: Code },
    /// Show a layout in place of the schedule
    ChangeLayout {
        layout_id: u32,
        /// For how long [default: until told to revert]
        #[arg(long, value_name = "TIME", value_parser = seconds)]
        duration: Option<u32>,
        /// Collect before showing it
        #[arg(long)]
        download: bool,
        /// Replace earlier layout changes instead of following them
        #[arg(long)]
        replace: bool,
    },
    /// Show a layout over the current one
    OverlayLayout {
        layout_id: u32,
        /// For how long
        #[arg(long, value_name = "TIME", value_parser = seconds)]
        duration: u32,
        /// Collect before showing it
        #[arg(long)]
        download: bool,
    },
    /// Go back to the schedule
    RevertToSchedule,
    /// Take a screenshot
    #[command(alias = "screen-shot")]
    Screenshot,
    /// Fire a trigger in the player
    TriggerWebhook { code: Code },
    /// Fetch a widget's data again
    DataUpdate { widget_id: u32 },
    /// Set the values by which schedule criteria are judged
    CriteriaUpdate {
        #[arg(required = true, value_name = "METRIC=VALUE", value_parser = criterion)]
        values: Vec<(Code, String)>,
        /// How long the values hold
        #[arg(long, value_name = "TIME", default_value = "5m", value_parser = seconds)]
        hold: u32,
    },
    /// Have a stock player register its key again. For agents, see `beckon key rotate-display`
    Rekey,
    /// Check the player's licence
    #[command(alias = "license-check")]
    LicenceCheck,
    /// Delete the player's stored statistics and logs
    ClearStatsAndLogs,
    /// Delete the player's content
    PurgeAll,
}

fn seconds(text: &str) -> Result<u32> {
    let seconds = u32::try_from(parse_duration(text)?.as_secs())?;
    ensure!(seconds > 0, "expected one second or more");
    Ok(seconds)
}

fn criterion(text: &str) -> Result<(Code, String)> {
    let (metric, value) = text.split_once('=').context("expected METRIC=VALUE")?;
    ensure!(value.len() <= MAX_CRITERION_BYTES, "a value is at most {MAX_CRITERION_BYTES} bytes");
    Ok((metric.parse()?, value.into()))
}

impl ActionArguments {
    pub fn into_action(self, home: &Home) -> Result<Action> {
        Ok(match self {
            Self::CollectNow { published: None } => Action::COLLECT_NOW,
            Self::CollectNow { published: Some(folder) } => publish::collect_action(home, &folder)?,
            Self::Command { code } => Action::CommandAction { command_code: code },
            Self::ChangeLayout { layout_id, duration, download, replace } => Action::ChangeLayout {
                layout_id,
                duration: duration.unwrap_or(0),
                download_required: download,
                change_mode: if replace { ChangeMode::Replace } else { ChangeMode::Queue },
            },
            Self::OverlayLayout { layout_id, duration, download } => {
                Action::OverlayLayout { layout_id, duration, download_required: download }
            }
            Self::RevertToSchedule => Action::RevertToSchedule,
            Self::Screenshot => Action::ScreenShot,
            Self::TriggerWebhook { code } => Action::TriggerWebhook { trigger_code: code },
            Self::DataUpdate { widget_id } => Action::DataUpdate { widget_id },
            Self::CriteriaUpdate { values, hold } => {
                let criterion = |(metric, value)| Criterion { metric, value, ttl: hold };
                Action::CriteriaUpdate { criteria_updates: values.into_iter().map(criterion).collect() }
            }
            Self::Rekey => Action::RekeyAction,
            Self::LicenceCheck => Action::LicenceCheck,
            Self::ClearStatsAndLogs => Action::ClearStatsAndLogs,
            Self::PurgeAll => Action::PurgeAll,
        })
    }
}
