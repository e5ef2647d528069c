//! The command line.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use beckon_host::{address, files};
use beckon_proto::Name;
use beckon_proto::text::{parse_duration, printable};
use clap::{Parser, Subcommand};
use serde_json::json;

use crate::config::Config;
use crate::state::{self, Store};
use crate::{join, run};

const EXAMPLES: &str = "\
Examples:
  beckon-agent join \"$TOKEN\" --name lobby
  beckon-agent run --config /etc/beckon/agent.toml";

#[derive(Parser)]
#[command(name = "beckon-agent", version, about, after_help = EXAMPLES)]
pub struct Arguments {
    /// Where the keys and the record of instructions are kept
    #[arg(long, global = true, env = "BECKON_STATE_DIR", value_name = "DIR")]
    #[arg(default_value_os_t = files::default_folder("beckon-agent"))]
    state_dir: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Join a fleet. Returns once the relay holds this display's public keys
    Join {
        /// From `beckon invite`, or - to read it from standard input
        token: String,
        /// What to call this display [default: the host name]
        #[arg(long)]
        name: Option<Name>,
        /// How long to keep trying to reach the relay
        #[arg(long, value_name = "TIME", default_value = "15s", value_parser = parse_duration)]
        deadline: Duration,
        /// Leave the fleet that this display is in now
        #[arg(long)]
        replace: bool,
    },
    /// Listen for instructions and carry them out, printing one JSON line for each event
    Run {
        /// What to run for each action
        #[arg(long, env = "BECKON_AGENT_CONFIG", value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Show who this display is, and what it has yet to do or report
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let folder = &self.state_dir;
        match self.command {
            Command::Join { token, name, deadline, replace } => {
                let invite = read_token(token)?.parse()?;
                let name = name.map_or_else(crate::host_name, Ok)?;
                let _claim = files::claim_folder(folder, "beckon-agent")?;
                block_on(join::join(&Store::open(folder)?, &invite, name, deadline, replace))
            }
            Command::Run { config } => {
                let config = config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
                let _claim = files::claim_folder(folder, "beckon-agent")?;
                block_on(run::run(folder, config))
            }
            Command::Status { json } => status(folder, json),
        }
    }
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn read_token(argument: String) -> Result<String> {
    if argument != "-" {
        return Ok(argument);
    }
    let mut token = String::new();
    std::io::stdin().take(64 * 1024).read_to_string(&mut token).context("cannot read the token")?;
    Ok(token)
}

fn status(folder: &Path, as_json: bool) -> Result<()> {
    ensure!(
        state::path_in(folder).exists(),
        "{} holds no agent; run `beckon-agent join TOKEN` first",
        folder.display()
    );
    let store = Store::open(folder)?;
    let (identity, membership) = (store.identity()?, store.membership()?);
    let report = json!({
        "name": membership.as_ref().map(|membership| &membership.name),
        "relay": membership.as_ref().map(|membership| address::without_secrets(&membership.display_url)),
        "cms_key": membership.as_ref().map(|membership| membership.cms),
        "channel": identity.channel(),
        "public_key": identity.opening.sealing_key(),
        "instructions_unfinished": store.unfinished()?,
        "content_version": store.content_version()?,
        "results_unreported": store.unreported()?,
    });
    let mut out = std::io::stdout().lock();
    if as_json {
        return Ok(writeln!(out, "{report}")?);
    }
    for (key, value) in report.as_object().into_iter().flatten() {
        let text = if value.is_null() { "-".into() } else { value.to_string() };
        writeln!(out, "{:24} {}", key.replace('_', " "), printable(value.as_str().unwrap_or(&text)))?;
    }
    Ok(())
}
