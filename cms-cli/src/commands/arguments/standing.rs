//! The arguments of `set`, `unset` and `schedule`.

use anyhow::{Context, Result, anyhow};
use beckon_proto::Qos;
use beckon_proto::standing::{Days, Slot, TimeOfDay};
use clap::{Args, Parser};

use super::actions::ActionArguments;
use super::send::WaitFlags;
use super::stages::StageFlags;
use super::targets::{Caution, RequiredTargets};
use super::times::parse_future;
use crate::fleet::sends::ActAt;

#[derive(Args)]
pub(crate) struct RuleArguments {
    /// Any name, such as alarm. A display holds one instruction in each slot
    pub slot: Slot,
    #[command(flatten)]
    pub choice: RuleChoice,
}

// Which displays a rule is for, and how it gets to them.
#[derive(Args)]
pub(crate) struct RuleChoice {
    #[command(flatten)]
    pub targets: RequiredTargets,
    #[command(flatten)]
    pub caution: Caution,
    #[command(flatten)]
    pub wait: WaitFlags,
    #[command(flatten)]
    pub stages: StageFlags,
}

#[derive(Args)]
pub(crate) struct RuleTerms {
    /// Empty the slot at this time: +2h, 22:00, or "2027-01-31 09:00 Europe/Oslo" [default: never]
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_future)]
    pub until: Option<ActAt>,
    /// 1 to 10. The relay sends 3 and 8 to 10 at once, and paces the rest [default: as for send]
    #[arg(long, global = true, value_name = "N")]
    pub qos: Option<Qos>,
}

#[derive(Args)]
pub(crate) struct SetArguments {
    #[command(flatten)]
    pub rule: RuleArguments,
    #[command(subcommand)]
    pub action: ActionArguments,
    #[command(flatten)]
    pub terms: RuleTerms,
}

#[derive(Args)]
pub(crate) struct ScheduleArguments {
    #[command(flatten)]
    pub rule: RuleArguments,
    /// Days if not every day, a local time, and an action as for send: 'mon-sat 06:00 command screen-on'
    #[arg(long = "entry", required = true, value_name = "ENTRY", value_parser = parse_entry)]
    pub entries: Vec<EntryArgument>,
    #[command(flatten)]
    pub terms: RuleTerms,
}

#[derive(Clone)]
pub(crate) struct EntryArgument {
    pub days: Days,
    pub time: TimeOfDay,
    pub action: ActionArguments,
}

#[derive(Parser)]
#[command(name = "ENTRY", no_binary_name = true, disable_help_flag = true, disable_help_subcommand = true)]
struct EntryAction {
    #[command(subcommand)]
    action: ActionArguments,
}

fn parse_entry(text: &str) -> Result<EntryArgument> {
    let form = "expected an entry such as '22:00 command screen-off' or 'mon-sat 06:00 command screen-on'";
    let words = shlex::split(text).context("a quote in it is never closed")?;
    let time_index =
        words.iter().position(|word| word.starts_with(|first: char| first.is_ascii_digit())).context(form)?;
    let days = match words[..time_index].join(" ").as_str() {
        "" => Days::ALL,
        days => days.parse()?,
    };
    let time = words[time_index].parse()?;
    let action = EntryAction::try_parse_from(&words[time_index + 1..]).map_err(|error| {
        let problem = error.kind().as_str().unwrap_or("it has no action");
        anyhow!("after the time: {}; {form}", problem.replace("subcommand", "action"))
    })?;
    Ok(EntryArgument { days, time, action: action.action })
}
