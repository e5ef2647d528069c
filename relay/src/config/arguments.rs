//! The command line.

use std::path::PathBuf;

use clap::builder::ValueParser;
use clap::{Command, CommandFactory, Parser};

use super::settings::Settings;

const AFTER_HELP: &str = "\
ADDR is HOST:PORT (* for every address), several of those with commas between, or off.
Each flag has a variable, as in BECKON_DATA_DIR, and a key in a TOML file, as in data_dir.
With the package installed, use sudo: the defaults are then /var/lib/beckon-relay and /etc/beckon/relay.toml.

Examples:
  beckon-relay
  beckon-relay --cms-http '*:8081' --cms-allow cms.example,192.0.2.0/24
  beckon-relay --config /opt/xmr/config.json check";

#[derive(Parser)]
#[command(version, about, after_help = AFTER_HELP)]
pub struct Arguments {
    /// Beckon's TOML file or XMR's config.json; may be given once for each
    #[arg(long, env = "BECKON_CONFIG", value_name = "FILE", global = true)]
    pub config: Vec<PathBuf>,
    #[command(subcommand)]
    pub subcommand: Option<Subcommand>,
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Print the settings in force and where each came from, and try the addresses
    Check {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the admin token, for the dashboard and the admin API
    Token,
    /// Copy the outbox to a file, even while the relay runs
    Backup { file: PathBuf },
    /// Replace the outbox of a stopped relay with a backup
    Restore { file: PathBuf },
    /// Work with the webhooks in the relay's file
    #[command(subcommand)]
    Webhook(WebhookCommand),
}

#[derive(clap::Subcommand)]
pub enum WebhookCommand {
    /// Send each webhook a test message, and say what its receiver answered
    Test,
}

/// [`Arguments`], and a flag for each setting but the secrets, since any user can read a command line.
pub fn command() -> Command {
    let mut command = Arguments::command();
    for setting in Settings::declarations().get_arguments().filter(|setting| !setting.is_hide_set()) {
        // It stays text for now, to be parsed in the same way as text from any other source.
        command =
            command.arg(setting.clone().value_parser(ValueParser::string()).display_order(None).global(true));
    }
    command
}
