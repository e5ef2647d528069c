//! The subcommands that keep the fleet.

use std::path::PathBuf;
use std::time::Duration;

use beckon_proto::text::parse_duration;
use beckon_proto::{Channel, Name};
use beckon_sys::address::Addresses;
use clap::{Args, Subcommand, value_parser};

use super::targets::{RequiredTargets, Targets};
use crate::fleet::displays::zone_named;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct InviteArguments {
    #[command(subcommand)]
    pub command: Option<InviteCommand>,
    /// Put whoever joins into these groups
    #[arg(long, value_name = "GROUP", num_args = 1..)]
    pub group: Vec<Name>,
    /// How many displays may join with it
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub uses: u32,
    /// How long it can be used
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = parse_duration)]
    pub expires: Duration,
    /// Where these displays reach the relay [default: as given to init]
    #[arg(long, value_name = "URLS", value_parser = Addresses::of_display_ports)]
    pub display_url: Option<Addresses>,
}

#[derive(Subcommand)]
pub(crate) enum DisplayCommand {
    /// List displays, and whether each is online
    List {
        #[command(flatten)]
        targets: Targets,
        /// List instead the devices that an import has described, and that have yet to join
        #[arg(long, conflicts_with_all = ["display", "group", "selector"])]
        expected: bool,
    },
    /// Show all that is known of one display
    Show { name: Name },
    /// Add a stock Xibo player. Agents join by invite instead
    #[command(after_help = "Example:\n  beckon display add foyer --channel 5f0c… --key foyer.pem")]
    Add(AddArguments),
    /// Add and update displays from a Xibo CMS, or from CSV or JSON. It can be repeated
    #[command(
        after_help = "Examples:\n  beckon display import displays.csv --dry-run\n  XIBO_CLIENT_SECRET=… beckon display import https://cms.example --client-id ID"
    )]
    Import(ImportArguments),
    /// Print the fleet as CSV, which `import` reads back
    Export,
    /// Give a display another name
    Rename { name: Name, new_name: Name },
    /// Set displays' time zone, which their schedules go by
    #[command(after_help = "Example:\n  beckon display edit --where north --zone Europe/Oslo")]
    Edit(EditArguments),
    /// Give a new board an old one's name, groups, zone and rules, and remove the old one
    Replace { old: Name, new: Name },
    /// Forget displays, and withdraw the messages that wait for them
    Remove {
        #[arg(required = true)]
        names: Vec<Name>,
    },
}

#[derive(Args)]
pub(crate) struct EditArguments {
    /// The same as --display
    pub names: Vec<Name>,
    #[command(flatten)]
    pub targets: RequiredTargets,
    /// A name such as Europe/Oslo
    #[arg(long, value_parser = zone_named, required_unless_present = "no_zone")]
    pub zone: Option<String>,
    /// Go by each device's own zone
    #[arg(long, conflicts_with = "zone")]
    pub no_zone: bool,
}

#[derive(Args)]
pub(crate) struct AddArguments {
    pub name: Name,
    /// The player's XMR channel
    #[arg(long, value_parser = |text: &str| text.trim().parse::<Channel>())]
    pub channel: Channel,
    /// Its public key, as PEM of either kind or bare base64: the text itself, or a file that holds it
    #[arg(
        long,
        visible_alias = "public-key",
        allow_hyphen_values = true,
        required_unless_present = "websocket"
    )]
    pub key: Option<String>,
    /// The player listens on a WebSocket, and so takes unsealed messages and needs no key
    #[arg(long, conflicts_with = "key")]
    pub websocket: bool,
    /// Put it into these groups
    #[arg(long, value_name = "GROUP", num_args = 1..)]
    pub group: Vec<Name>,
}

#[derive(Subcommand)]
pub(crate) enum GroupCommand {
    /// List the groups and their sizes
    List,
    /// List a group's displays
    Show { group: Name },
    /// Put displays into a group, which exists for as long as it has any
    Add {
        group: Name,
        #[arg(required = true)]
        displays: Vec<Name>,
    },
    /// Take displays out of a group, or with none named, all of them
    Remove { group: Name, displays: Vec<Name> },
}

#[derive(Subcommand)]
pub(crate) enum InviteCommand {
    /// List the invites that can still be used
    List {
        /// Also those that are used up, expired or revoked
        #[arg(long)]
        all: bool,
    },
    /// Stop an invite from being used. Displays that have joined with it stay
    Revoke {
        /// Its id from `beckon invite list`, or the token itself
        id: String,
    },
}

#[derive(Args)]
pub(crate) struct ImportArguments {
    /// A CSV or JSON file, - for standard input, or the address of a Xibo CMS
    pub source: String,
    /// Show what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The id of an application in the Xibo CMS that has the client-credentials grant
    #[arg(long, env = "XIBO_CLIENT_ID", value_name = "ID")]
    pub client_id: Option<String>,
    /// A file that holds its secret. XIBO_CLIENT_SECRET may hold the secret itself
    #[arg(long, value_name = "FILE")]
    pub client_secret_file: Option<PathBuf>,
    /// The Xibo version, which decides who listens on a WebSocket [default: asked of the CMS]
    #[arg(long, value_name = "VERSION")]
    pub cms_version: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum KeyCommand {
    /// Print the secret from which `beckon init --secret-file` sets up another home of this fleet
    Export,
    /// Replace the CMS's key. Each agent follows when it next connects
    Rotate {
        /// The old key may have been stolen: honour nothing that it signed, waiting messages and manifests included
        #[arg(long)]
        revoke: bool,
    },
    /// Have agents replace their RSA keys, each when it next connects
    RotateDisplay {
        #[command(flatten)]
        targets: RequiredTargets,
    },
}
