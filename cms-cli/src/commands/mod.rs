//! What each subcommand does.

mod display;
mod group;
mod history;
mod publish;
mod send;
mod setup;

use anyhow::Result;

pub use publish::published_version;

use crate::Exit;
use crate::arguments::{Arguments, Command, Global};
use crate::home::Home;
use crate::registry::Registry;

pub fn run(Arguments { global, command }: Arguments) -> Result<Exit> {
    dispatch(&global, command).map_err(|error| Registry::explain(error, &global.home))
}

fn dispatch(global: &Global, command: Command) -> Result<Exit> {
    let home = || Home::open(global);
    let fleet = || home().and_then(|mut home| home.pick_up_newcomers().map(|()| home));
    match command {
        Command::Init { display_url } => setup::init(global, display_url)?,
        Command::Invite(arguments) => setup::invite(&mut home()?, arguments)?,
        Command::Publish { folder } => publish::run(&home()?, &folder)?,
        Command::Display(command) => display::run(&mut fleet()?, command)?,
        Command::Group(command) => group::run(&mut fleet()?, command)?,
        Command::History(arguments) => history::run(&mut fleet()?, arguments)?,
        Command::Send(arguments) => {
            send::check_targets(&arguments);
            return send::send(&mut fleet()?, arguments);
        }
        Command::Status { id, wait } => return send::status(&mut home()?, id.as_deref(), &wait),
        Command::Cancel { id } => return send::cancel(&mut home()?, &id),
        Command::Retry { id, force, ttl, manner } => {
            return send::retry(&mut home()?, &id, force, ttl, &manner);
        }
        Command::Flush => return send::flush(&mut home()?),
    }
    Ok(Exit::AllWell)
}

impl Home {
    /// Says that a change was made: as a sentence, or as JSON.
    fn confirm(&self, sentence: impl std::fmt::Display, json: &serde_json::Value) -> Result<()> {
        if self.json { crate::print::json(json) } else { crate::print::line(sentence) }
    }
}
