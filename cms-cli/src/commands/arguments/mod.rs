//! The command line.

mod actions;
mod fleet;
mod mistakes;
mod releases;
mod rollouts;
mod send;
mod stages;
mod standing;
mod targets;
mod times;

use std::path::PathBuf;
use std::time::Duration;

use beckon_proto::text::parse_duration;
use beckon_proto::uptime::Month;
use beckon_proto::{State, Timestamp, Ttl};
use beckon_sys::address::Addresses;
use beckon_sys::files;
use clap::builder::FalseyValueParser;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, value_parser};

pub(crate) use fleet::{
    AddArguments, DisplayCommand, EditArguments, GroupCommand, ImportArguments, InviteArguments,
    InviteCommand, KeyCommand,
};
pub(crate) use releases::{ConfigCommand, ReleaseCommand};
pub(crate) use rollouts::RolloutCommand;
pub(crate) use send::SendArguments;
pub(crate) use standing::{RuleArguments, RuleChoice, RuleTerms, ScheduleArguments, SetArguments};
pub(crate) use targets::{Caution, Targets};

use send::{SendFlags, WaitFlags};
use times::parse_moment;

const AFTER_HELP: &str = "\
Examples:
  beckon init --display-url tcp://relay.example:9505
  beckon invite --group shops --uses 20
  beckon send collect-now --group shops --wait
  beckon send command reboot --display lobby --ttl 1h
  beckon set alarm change-layout 7 --where 'north and menu'

Exit status: 0 all well, 1 error, 2 usage, 3 some display did not succeed, 4 the send is spooled, 130 Ctrl-C.";

#[derive(Parser)]
#[command(name = "beckon", version, about, after_help = AFTER_HELP)]
pub struct Arguments {
    #[command(flatten)]
    pub(crate) global: Global,
    #[command(subcommand)]
    pub(crate) command: Command,
}

impl Arguments {
    /// From this process's command line. If that is wrong, it says why and ends the process.
    pub fn read() -> Self {
        let words: Vec<_> = std::env::args_os().collect();
        let matches = mistakes::matches_or_exit(Self::command(), &words);
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// Where the registry and the CMS's key are kept
    #[arg(long, global = true, env = "BECKON_HOME", value_name = "DIR")]
    #[arg(default_value_os_t = files::default_folder("beckon"))]
    pub home: PathBuf,
    /// The relay's CMS port, as tcp://HOST:PORT or http(s)://HOST:PORT. For a cluster, several with commas between [default: as given to init]
    #[arg(long, global = true, env = "BECKON_RELAY", hide_env_values = true, value_name = "URLS")]
    pub relay: Option<String>,
    /// A file that holds the relay's token. BECKON_TOKEN may hold the token itself
    #[arg(long, global = true, env = "BECKON_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// How long the relay has to answer each request
    #[arg(long, global = true, env = "BECKON_DEADLINE", value_name = "TIME")]
    #[arg(default_value = "10s", value_parser = parse_duration)]
    pub deadline: Duration,
    /// Print JSON
    #[arg(long, global = true, env = "BECKON_JSON", value_parser = FalseyValueParser::new())]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make the CMS's key and an empty fleet, or change the addresses of one that exists
    Init {
        /// Where displays reach the relay, as tcp://HOST:9505 or ws(s)://HOST/PATH. For a cluster, several with commas between
        #[arg(long, value_name = "URLS", value_parser = Addresses::of_display_ports)]
        display_url: Option<Addresses>,
        /// Be another home of the fleet whose `beckon key export` is in this file. BECKON_SECRET may hold the secret itself
        #[arg(long, value_name = "FILE")]
        secret_file: Option<PathBuf>,
    },
    /// Export and replace keys
    #[command(subcommand)]
    Key(KeyCommand),
    /// Print a token with which an agent can join the fleet
    Invite(InviteArguments),
    /// List, add and remove displays
    #[command(subcommand)]
    Display(DisplayCommand),
    /// Put displays into groups
    #[command(subcommand)]
    Group(GroupCommand),
    /// Send an instruction to displays
    #[command(
        subcommand_precedence_over_arg = true,
        subcommand_value_name = "ACTION",
        subcommand_help_heading = "Actions"
    )]
    #[command(
        after_help = "Example:\n  beckon send change-layout 12 --duration 5m --where 'north and menu' --wait"
    )]
    Send(SendArguments),
    /// Have displays hold an instruction until it is replaced or unset, through reboots and for newcomers too
    #[command(
        subcommand_precedence_over_arg = true,
        subcommand_value_name = "ACTION",
        subcommand_help_heading = "Actions"
    )]
    #[command(
        after_help = "Examples:\n  beckon set alarm change-layout 7 --where north\n  beckon set alarm revert-to-schedule --where north"
    )]
    Set(SetArguments),
    /// Empty a slot. It runs nothing, so a display goes on showing what it shows
    Unset(RuleArguments),
    /// Have agents hold a weekly timetable, which runs with no connection
    #[command(
        after_help = "Example:\n  beckon schedule screen --group shops --entry '22:00 command screen-off' --entry 'mon-sat 06:00 command screen-on'"
    )]
    Schedule(ScheduleArguments),
    /// List the rules, and how many displays have applied each
    Standing,
    /// Add content to a store, assign it to displays, and roll it back
    #[command(subcommand)]
    #[command(
        after_help = "Examples:\n  beckon release add menu-7 ./site --store ./www\n  beckon release assign menu-7 --where menu --stages 5%,25% --wait\n  beckon release rollback --where menu"
    )]
    Release(ReleaseCommand),
    /// Change agents' configuration through the store
    #[command(subcommand)]
    #[command(after_help = "Example:\n  beckon config push shops.toml --where north --stages 1,25% --wait")]
    Config(ConfigCommand),
    /// List, resume and abort what was begun with --stages
    #[command(subcommand)]
    Rollout(RolloutCommand),
    /// Show each display's outcome for a send
    Status {
        /// A send's id, its last digits, or its --id key [default: the latest send]
        id: Option<String>,
        #[command(flatten)]
        wait: WaitFlags,
        /// Save the screenshots or files that have come so far in this folder
        #[arg(long, value_name = "DIR")]
        save: Option<PathBuf>,
    },
    /// Show each display's share of a month online, its outages, and its failed instructions
    Report(ReportArguments),
    /// List past messages, newest first
    History(HistoryArguments),
    /// Withdraw a send from the displays that have not begun it
    Cancel {
        /// A send's id, its last digits, or its --id key
        id: String,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// Send again, freshly sealed, to the displays where a send certainly did not succeed
    Retry {
        /// A send's id, its last digits, or its --id key
        id: String,
        /// Also where it is unconfirmed, and so may run twice
        #[arg(long)]
        force: bool,
        /// How long the instruction stays valid [default: as long as before]
        #[arg(long, value_name = "TIME")]
        ttl: Option<Ttl>,
        #[command(flatten)]
        flags: SendFlags,
    },
    /// Sign a list of a folder's files, for agents to collect from any web server
    #[command(
        after_help = "Example:\n  beckon publish site && rsync -a site/ cdn:/www/ && beckon send collect-now --published site --all --wait"
    )]
    Publish {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Submit the sends that were spooled while the relay was down, give new displays their rules, and advance roll-outs
    Flush,
    /// Try each step from here to a display port and back, and say what to do about any trouble
    Doctor {
        /// The display ports to try [default: as given to init]
        #[arg(long, value_name = "URLS", value_parser = Addresses::of_display_ports)]
        display_url: Option<Addresses>,
    },
    /// Follow a relay's events: displays that come and go, sends, and outcomes. It needs no home
    #[command(after_help = "Example:\n  BECKON_ADMIN_TOKEN=$(beckon-relay token) beckon watch")]
    Watch(WatchArguments),
    /// Copy this home, with the CMS's key, into one file. Other commands may run meanwhile
    Backup { file: PathBuf },
    /// Bring back a home from a backup, and catch up with the relay. What it replaces is kept beside it
    Restore {
        file: PathBuf,
        /// The relay has lost nothing, so it knows each --id KEY that was used since the backup
        #[arg(long)]
        relay_is_intact: bool,
    },
}

#[derive(Args)]
pub(crate) struct WatchArguments {
    /// The relay's admin port [default: the relay's host at port 8082, or else http://localhost:8082]
    #[arg(long, env = "BECKON_ADMIN", hide_env_values = true, value_name = "URL")]
    pub admin: Option<String>,
    /// A file that holds what `beckon-relay token` prints. BECKON_ADMIN_TOKEN may hold the token itself
    #[arg(long, env = "BECKON_ADMIN_TOKEN_FILE", value_name = "FILE")]
    pub admin_token_file: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct HistoryArguments {
    #[command(flatten)]
    pub targets: Targets,
    /// Only messages in these states
    #[arg(long, value_name = "STATE", num_args = 1.., value_delimiter = ',')]
    pub state: Vec<State>,
    /// Accepted from this time on: 2h (ago), 2027-01-31 or "2027-01-31 09:00"
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    pub since: Option<Timestamp>,
    /// Accepted before this time
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    pub until: Option<Timestamp>,
    /// How many messages make a page
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = value_parser!(u32).range(1..=1000))]
    pub limit: u32,
    /// Go on from where the last page ended
    #[arg(long, value_name = "POSITION")]
    pub before: Option<i64>,
}

#[derive(Args)]
pub(crate) struct ReportArguments {
    #[command(flatten)]
    pub targets: Targets,
    /// A calendar month in UTC, such as 2027-01 [default: this one]
    #[arg(long, value_name = "MONTH")]
    pub month: Option<Month>,
    /// Print CSV
    #[arg(long)]
    pub csv: bool,
}
