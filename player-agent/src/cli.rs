//! The command line.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use beckon_proto::invite::Invite;
use beckon_proto::text::parse_duration;
use beckon_sys::{files, installed};
use clap::{Args, Parser, Subcommand};

use crate::join::JoinClient;
use crate::setup::{NeedsJoin, Setup};
use crate::state::Identity;
use crate::{check, doctor, run};

const EXAMPLES: &str = "\
Examples:
  beckon-agent join \"$TOKEN\" --name lobby
  beckon-agent run --config /etc/beckon/agent.toml
  beckon-agent doctor --config /etc/beckon/agent.toml

With the package installed, use sudo: the defaults are then /var/lib/beckon-agent and /etc/beckon/agent.toml.";

#[derive(Parser)]
#[command(name = "beckon-agent", version, about, after_help = EXAMPLES)]
pub struct Arguments {
    /// Where the keys and the record of instructions are kept
    #[arg(long, global = true, env = "BECKON_STATE_DIR", value_name = "DIR")]
    #[arg(default_value_os_t = installed::AGENT.default_folder())]
    state_dir: PathBuf,
    /// What to run for each action, and where to collect from
    #[arg(long, global = true, env = "BECKON_AGENT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Join a fleet. Returns once the relay holds this display's public keys
    Join(JoinArguments),
    /// Listen for instructions and carry them out, printing one JSON line for each event
    Run {
        /// The exit status when only `join` can help, which tells a supervisor not to start it again
        #[arg(long, value_name = "N", default_value_t = 1)]
        needs_join_status: u8,
    },
    /// Check the configuration, and that the programs that it names can run. SIGHUP makes a running agent read it again
    Check,
    /// Show who this display is, and what the running agent last found
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Try the relay and the source of content, and say what to do about any trouble
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
struct JoinArguments {
    /// From `beckon invite`, or - to read it from standard input
    token: String,
    /// What to call this display. It may hold {serial}, {mac} and {hostname}
    #[arg(long, default_value_t = beckon_agent_config::host_name())]
    name: String,
    /// How long to keep trying to reach the relay
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = parse_duration)]
    deadline: Duration,
    /// Leave the fleet that this display is in now
    #[arg(long)]
    replace: bool,
    /// Join as a new display, with new keys and a new channel
    #[arg(long)]
    new_keys: bool,
}

impl Arguments {
    pub fn run(self) -> Result<ExitCode> {
        installed::AGENT.become_owner_of(&self.state_dir)?;
        let config = self.config.or_else(|| installed::AGENT.config_for(&self.state_dir));
        let setup = || Setup::new(&self.state_dir, config.as_deref());
        let claim = || files::claim_folder(&self.state_dir, "beckon-agent");
        match &self.command {
            Command::Join(arguments) => {
                let invite = read_token(&arguments.token)?.parse()?;
                let setup = setup()?;
                let _claim = claim()?;
                block_on(join(&setup, &invite, arguments))?;
            }
            Command::Run { needs_join_status } => {
                let setup = setup()?;
                let _claim = claim()?;
                match block_on(run::run(setup)) {
                    Err(error) if error.is::<NeedsJoin>() => {
                        eprintln!("beckon-agent: {error}");
                        return Ok(ExitCode::from(*needs_join_status));
                    }
                    result => result?,
                }
            }
            Command::Check => {
                check::run(config.as_deref().context("there is no configuration to check; give --config")?)?
            }
            Command::Status { json } => doctor::status(&self.state_dir, config.as_deref(), *json)?,
            Command::Doctor { json } => {
                let is_well = block_on(doctor::doctor(&setup()?.with_stored_overlay()?, *json))?;
                if !is_well {
                    return Ok(ExitCode::FAILURE);
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn read_token(argument: &str) -> Result<String> {
    if argument != "-" {
        return Ok(argument.into());
    }
    let mut token = String::new();
    std::io::stdin().take(64 * 1024).read_to_string(&mut token).context("cannot read the token")?;
    Ok(token)
}

async fn join(setup: &Setup<'_>, invite: &Invite, arguments: &JoinArguments) -> Result<()> {
    let store = &setup.open_store()?;
    let hardware = &setup.hardware;
    let needs_new_keys = arguments.new_keys || store.is_from_other_hardware(hardware)?;
    let identity = if needs_new_keys { Identity::generate(&mut rand::rng()) } else { store.identity()? };
    let client = JoinClient { store, hardware, identity, name: hardware.name_from(&arguments.name)? };
    if !arguments.replace {
        client.check_fleet(invite)?;
    }
    let (name, was_taken) = client
        .join(invite, setup.config.relay(), arguments.deadline, |_| {})
        .await
        .context("could not join")?;
    let clash =
        if was_taken { format!(", since another display is called {}", client.name) } else { String::new() };
    let start = if installed::AGENT.uses(setup.state_dir) {
        "sudo systemctl start beckon-agent"
    } else {
        "beckon-agent run --config FILE"
    };
    Ok(writeln!(std::io::stdout(), "Joined as {name}{clash}. Start the agent with `{start}`.")?)
}
