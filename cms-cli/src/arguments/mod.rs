//! The command line.

mod fleet;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use beckon_proto::text::parse_duration;
use beckon_proto::{Code, Name, Qos, State, Timestamp, Ttl};
use beckon_sys::address::Addresses;
use beckon_sys::{files, wall_clock};
use clap::builder::FalseyValueParser;
use clap::{Args, Parser, Subcommand, value_parser};

pub(crate) use fleet::{
    AddArguments, DisplayCommand, GroupCommand, ImportArguments, InviteArguments, InviteCommand, KeyCommand,
};

use crate::actions::ActionArguments;

const AFTER_HELP: &str = "\
Examples:
  beckon init --display-url tcp://relay.example:9505
  beckon invite --group shops --uses 20
  beckon send collect-now --group shops --wait
  beckon send command reboot --display lobby --ttl 1h

Exit status: 0 all well, 1 error, 2 usage, 3 some display did not succeed, 4 the send is spooled.";

#[derive(Parser)]
#[command(name = "beckon", version, about, after_help = AFTER_HELP)]
pub struct Arguments {
    #[command(flatten)]
    pub(crate) global: Global,
    #[command(subcommand)]
    pub(crate) command: Command,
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
        after_help = "The action comes first, since --display and --group take every word after them:\n  beckon send change-layout 12 --duration 5m --group shops --wait"
    )]
    Send(SendArguments),
    /// Show each display's outcome for a send
    Status {
        /// A send's id, its last digits, or its --id key [default: the latest send]
        id: Option<String>,
        #[command(flatten)]
        wait: Wait,
    },
    /// List past messages, newest first
    History(HistoryArguments),
    /// Withdraw a send from the displays that have not begun it
    Cancel {
        /// A send's id, its last digits, or its --id key
        id: String,
        #[command(flatten)]
        wait: Wait,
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
        manner: Manner,
    },
    /// Sign a list of a folder's files, for agents to collect from any web server
    #[command(
        after_help = "Example:\n  beckon publish site && rsync -a site/ cdn:/www/ && beckon send collect-now --published site --all --wait"
    )]
    Publish {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Submit the sends that were spooled while the relay was down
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
pub(crate) struct SendArguments {
    #[command(subcommand)]
    pub action: ActionArguments,
    #[command(flatten)]
    pub targets: Targets,
    /// Send to every display
    #[arg(long, global = true)]
    pub all: bool,
    /// How long the instruction stays valid, up to 30d [default: 120s, or what the relay's pace needs]
    #[arg(long, global = true, value_name = "TIME")]
    pub ttl: Option<Ttl>,
    /// 1 to 10. The relay sends 3 and 8 to 10 at once, and paces the rest [default: as Xibo's]
    #[arg(long, global = true, value_name = "N")]
    pub qos: Option<Qos>,
    /// Have agents act at the same instant: +2s, or a local time such as "2027-01-31 09:00"
    #[arg(long, global = true, value_name = "TIME", value_parser = When::parse)]
    pub at: Option<When>,
    /// Sends with the same key are delivered once, so a script can safely run again
    #[arg(long = "id", global = true, value_name = "KEY")]
    pub key: Option<Code>,
    #[command(flatten)]
    pub manner: Manner,
}

#[derive(Args, Default)]
pub(crate) struct Targets {
    /// These displays
    #[arg(long, global = true, value_name = "NAME", num_args = 1..)]
    pub display: Vec<Name>,
    /// The displays in these groups
    #[arg(long, global = true, value_name = "GROUP", num_args = 1..)]
    pub group: Vec<Name>,
}

impl Targets {
    pub fn is_empty(&self) -> bool {
        self.display.is_empty() && self.group.is_empty()
    }
}

#[derive(Args)]
pub(crate) struct Manner {
    #[command(flatten)]
    pub wait: Wait,
    /// If the relay is down, fail instead of keeping the send for later
    #[arg(long, global = true)]
    pub no_spool: bool,
}

#[derive(Args)]
pub(crate) struct Wait {
    /// Wait for each display's outcome
    #[arg(long, global = true)]
    pub wait: bool,
    /// As --wait, but for no longer than this. The instruction stays valid
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_duration)]
    pub wait_for: Option<Duration>,
}

impl Wait {
    pub fn is_wanted(&self) -> bool {
        self.wait || self.wait_for.is_some()
    }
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

/// A time with no offset is in this machine's zone.
fn parse_date(text: &str) -> Option<Timestamp> {
    let local = || {
        text.parse::<jiff::civil::DateTime>()?.to_zoned_datetime(jiff::tz::TimeZone::system()).map(Into::into)
    };
    text.parse::<jiff::Timestamp>().or_else(|_| local()).ok().map(|moment| Timestamp(moment.as_millisecond()))
}

fn parse_moment(text: &str) -> Result<Timestamp> {
    let ago = || parse_duration(text.trim().trim_end_matches("ago")).ok().map(|ago| wall_clock() - ago);
    parse_date(text.trim())
        .or_else(ago)
        .context("expected a time such as 2h (ago), 2027-01-31 or \"2027-01-31 09:00\"")
}

#[derive(Clone, Copy)]
pub(crate) enum When {
    /// Counted from when the send is ready, however long that takes.
    After(Duration),
    At(Timestamp),
}

impl When {
    fn parse(text: &str) -> Result<Self> {
        match text.trim().strip_prefix('+') {
            Some(wait) => Ok(Self::After(parse_duration(wait)?)),
            None => parse_date(text.trim())
                .map(Self::At)
                .context("expected a time such as +2s or \"2027-01-31 09:00\""),
        }
    }

    pub fn resolve(self, now: Timestamp) -> Timestamp {
        match self {
            Self::After(wait) => now + wait,
            Self::At(time) => time,
        }
    }
}
