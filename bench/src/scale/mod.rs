//! What users do, at the usual size and at ten times that.

mod cluster;
mod commands;
mod content;
mod core;
mod pages;
mod registry;
mod releases;
mod running;
mod standing;
mod stopwatch;

use std::time::Duration;

use clap::ValueEnum;

use stopwatch::time;

#[derive(clap::Args)]
pub struct Options {
    /// Measure only these [default: all but churn]
    cases: Vec<Case>,
    /// How long the churn goes on
    #[arg(long, default_value = "30m", value_parser = beckon_proto::text::parse_duration)]
    churn_for: Duration,
    /// How many displays get the rules in `standing`. Its selectors choose from ten times as many
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u16).range(20..))]
    standing_displays: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Case {
    Restart,
    History,
    Fleet,
    Standing,
    Pages,
    Reconnect,
    SlowDisk,
    Core,
    IdleAgent,
    Content,
    Releases,
    Together,
    Cluster,
    Takeover,
    ClusterFaults,
    Churn,
}

pub fn run(options: &Options) {
    let is_wanted = |case: &&Case| {
        if options.cases.is_empty() { **case != Case::Churn } else { options.cases.contains(case) }
    };
    for case in Case::value_variants().iter().filter(is_wanted) {
        match case {
            Case::Restart => [100_000, 1_000_000].into_iter().for_each(running::restart),
            Case::History => [1_000_000, 10_000_000].into_iter().for_each(commands::history),
            Case::Fleet => [10_000, 100_000].into_iter().for_each(commands::fleet),
            Case::Standing => standing::measure(options.standing_displays.into()),
            Case::Pages => [10_000, 100_000].into_iter().for_each(pages::measure),
            Case::Reconnect => [1000, 10_000].into_iter().for_each(running::reconnect),
            Case::SlowDisk => running::slow_disk(),
            Case::Core => [100_000, 1_000_000].into_iter().for_each(core::alone),
            Case::IdleAgent => running::idle_agent(),
            Case::Content => content::measure(),
            Case::Releases => releases::measure(),
            Case::Together => running::together(),
            Case::Cluster => [1500, 15_000].into_iter().for_each(cluster::costs),
            Case::Takeover => [100_000, 1_000_000].into_iter().for_each(cluster::takeover),
            Case::ClusterFaults => cluster::faults(),
            Case::Churn => running::churn(options.churn_for),
        }
    }
}
