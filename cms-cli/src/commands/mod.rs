//! The subcommands. Each turns its arguments into a call to `fleet`, and prints what comes back.

pub mod arguments;

mod backup;
mod caution;
mod config;
mod display;
mod doctor;
mod exit;
mod group;
mod history;
mod import;
mod init;
mod invite;
mod invocation;
mod key;
mod print;
mod publish;
mod release;
mod report;
mod rollout;
mod send;
mod send_report;
mod standing;
mod terminal;
mod watch;

use anyhow::Result;

pub use exit::Exit;

use arguments::{Arguments, Command};
use invocation::Invocation;

pub fn run(Arguments { global, command }: Arguments) -> Result<Exit> {
    let cli = Invocation::new(global);
    let exit = dispatch(&cli, command).map_err(|error| cli.config.explain(error))?;
    Ok(if cli.was_interrupted() { Exit::Interrupted } else { exit })
}

fn dispatch(cli: &Invocation, command: Command) -> Result<Exit> {
    match command {
        Command::Init { display_url, secret_file } => init::run(cli, display_url, secret_file),
        Command::Key(command) => key::run(cli, command),
        Command::Invite(arguments) => invite::run(cli, arguments),
        Command::Display(command) => display::run(cli, command),
        Command::Group(command) => group::run(cli, command),
        Command::Send(arguments) => send::send(cli, arguments),
        Command::Set(arguments) => standing::set(cli, arguments),
        Command::Unset(arguments) => standing::unset(cli, arguments),
        Command::Schedule(arguments) => standing::schedule(cli, arguments),
        Command::Standing => standing::list(cli),
        Command::Release(command) => release::run(cli, command),
        Command::Config(command) => config::run(cli, command),
        Command::Rollout(command) => rollout::run(cli, command),
        Command::Status { id, wait, save } => send::status(cli, id.as_deref(), wait.into(), save.as_deref()),
        Command::Report(arguments) => report::run(cli, arguments),
        Command::History(arguments) => history::run(cli, arguments),
        Command::Cancel { id, wait } => send::cancel(cli, &id, wait.into()),
        Command::Retry { id, force, ttl, flags } => send::retry(cli, id, force, ttl, flags.into()),
        Command::Publish { folder } => publish::run(cli, &folder),
        Command::Flush => send::flush(cli),
        Command::Doctor { display_url } => doctor::run(cli, display_url),
        Command::Watch(arguments) => watch::run(cli, arguments),
        Command::Backup { file } => backup::back_up(cli, &file),
        Command::Restore { file, relay_is_intact } => backup::restore(cli, &file, relay_is_intact),
    }
}
