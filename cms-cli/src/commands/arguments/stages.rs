//! The options that make a roll-out.

use std::time::Duration;

use beckon_proto::text::parse_with_unit;
use clap::Args;

use super::targets::exit_with_usage;
use crate::fleet::rollouts::{RolloutLimits, Stages, Staging};

/// Longer than the five minutes that a reboot and a pushed configuration each have.
const PATIENCE: Duration = Duration::from_mins(10);

#[derive(Args)]
pub(crate) struct StageFlags {
    /// Go in stages, each once the last has succeeded: shares such as 5%,25% or numbers of displays, and then the rest
    #[arg(long, global = true, value_name = "SHARES")]
    stages: Option<Stages>,
    /// Halt the roll-out once more displays than this have failed [default: 0]
    #[arg(long, global = true, value_name = "N")]
    max_failures: Option<usize>,
    /// How long to wait after each stage has succeeded [default: not at all]
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_with_unit)]
    pause: Option<Duration>,
    /// How long a display that goes offline with the change may stay away before it has failed [default: 10m]
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_with_unit)]
    patience: Option<Duration>,
}

impl StageFlags {
    /// Nothing, if all displays are to get it at once.
    pub fn into_staging(self) -> Option<Staging> {
        let Self { stages, max_failures, pause, patience } = self;
        if stages.is_none() && (max_failures.is_some() || pause.is_some() || patience.is_some()) {
            exit_with_usage("--max-failures, --pause and --patience need --stages");
        }
        let limits = RolloutLimits {
            max_failures: max_failures.unwrap_or(0),
            pause: pause.unwrap_or_default(),
            patience: patience.unwrap_or(PATIENCE),
        };
        Some(Staging { stages: stages?, limits })
    }
}
