//! The arguments of `rollout`.

use clap::Subcommand;

use super::send::WaitFlags;

#[derive(Subcommand)]
pub(crate) enum RolloutCommand {
    /// List this home's roll-outs, newest first
    List,
    /// Go on with a roll-out that was cut short or has halted, and follow it to its end
    Resume {
        /// Its id, its last digits, or its --id key [default: the only one that has not ended]
        id: Option<String>,
        /// From now on, halt only once more displays than this have failed
        #[arg(long, value_name = "N")]
        max_failures: Option<usize>,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// End a roll-out. A rule's displays go back to their earlier rule, and a send is cancelled where it has not begun
    Abort {
        /// Its id, its last digits, or its --id key [default: the only one that has not ended]
        id: Option<String>,
    },
}
