//! The arguments of `send`, and those that it shares with the commands that follow a send.

use std::path::PathBuf;
use std::time::Duration;

use beckon_proto::text::parse_duration;
use beckon_proto::{Code, Qos, Ttl};
use clap::Args;

use super::actions::ActionArguments;
use super::stages::StageFlags;
use super::targets::{Caution, RequiredTargets};
use super::times::parse_future;
use crate::fleet::sends::{ActAt, SendOptions, Wait};

#[derive(Args)]
pub(crate) struct SendArguments {
    #[command(subcommand)]
    pub action: ActionArguments,
    #[command(flatten)]
    pub targets: RequiredTargets,
    #[command(flatten)]
    pub caution: Caution,
    /// How long the instruction stays valid, up to 30d [default: 120s, or what the relay's pace needs]
    #[arg(long, global = true, value_name = "TIME")]
    pub ttl: Option<Ttl>,
    /// 1 to 10. The relay sends 3 and 8 to 10 at once, and paces the rest [default: as Xibo's]
    #[arg(long, global = true, value_name = "N")]
    pub qos: Option<Qos>,
    /// Have agents act at the same instant: +2s, 22:00, or "2027-01-31 09:00 Europe/Oslo"
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_future)]
    pub at: Option<ActAt>,
    /// Sends with the same key are delivered once, so a script can safely run again
    #[arg(long = "id", global = true, value_name = "KEY")]
    pub key: Option<Code>,
    #[command(flatten)]
    pub flags: SendFlags,
    /// Wait, and save each display's screenshot, or the file that its command returns, in this folder
    #[arg(long, global = true, value_name = "DIR")]
    pub save: Option<PathBuf>,
    #[command(flatten)]
    pub stages: StageFlags,
}

#[derive(Args)]
pub(crate) struct SendFlags {
    #[command(flatten)]
    pub wait: WaitFlags,
    /// If the relay is down, fail instead of keeping the send for later
    #[arg(long, global = true)]
    pub no_spool: bool,
}

#[derive(Args)]
pub(crate) struct WaitFlags {
    /// Wait for each display's outcome
    #[arg(long, global = true)]
    pub wait: bool,
    /// As --wait, but for no longer than this. The instruction stays valid
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_duration)]
    pub wait_for: Option<Duration>,
}

impl From<SendFlags> for SendOptions {
    fn from(flags: SendFlags) -> Self {
        Self { wait: flags.wait.into(), may_spool: !flags.no_spool }
    }
}

impl From<WaitFlags> for Wait {
    fn from(flags: WaitFlags) -> Self {
        match flags.wait_for {
            Some(limit) => Self::AtMost(limit),
            None if flags.wait => Self::UntilFinal,
            None => Self::No,
        }
    }
}
