//! What each subcommand does.

mod backup;
mod display;
mod doctor;
mod group;
mod history;
mod invite;
mod key;
mod publish;
mod send;
mod setup;
mod watch;

use anyhow::Result;

pub use publish::published_manifest;

use crate::Exit;
use crate::arguments::{Arguments, Command, Global};
use crate::home::Home;
use crate::registry::Registry;

pub fn run(Arguments { global, command }: Arguments) -> Result<Exit> {
    dispatch(&global, command).map_err(|error| Registry::explain(error, &global.home))
}

fn dispatch(global: &Global, command: Command) -> Result<Exit> {
    let home = || Home::open(global);
    let fleet = || home().and_then(|mut home| home.catch_up().map(|()| home));
    let change = |work: &mut dyn FnMut(&mut Home) -> Result<Exit>| {
        let mut home = fleet()?;
        work(&mut home).and_then(|exit| home.share().map(|()| exit))
    };
    let all_well = |()| Exit::AllWell;
    match command {
        Command::Init { display_url, secret_file } => {
            setup::init(global, display_url, secret_file.as_deref()).map(all_well)
        }
        Command::Invite(arguments) => invite::run(global, &arguments).map(all_well),
        Command::Key(command) => key::run(&mut home()?, &command).map(all_well),
        Command::Publish { folder } => publish::run(&fleet()?, &folder).map(all_well),
        Command::Display(command) => change(&mut |home| display::run(home, &command)),
        Command::Group(command) => change(&mut |home| group::run(home, &command).map(all_well)),
        Command::History(arguments) => history::run(&mut fleet()?, arguments).map(all_well),
        Command::Send(arguments) => {
            send::check_targets(&arguments);
            send::send(&mut fleet()?, arguments)
        }
        Command::Status { id, wait } => send::status(&mut home()?, id.as_deref(), &wait),
        Command::Cancel { id, wait } => send::cancel(&mut home()?, &id, wait),
        Command::Retry { id, force, ttl, manner } => send::retry(&mut fleet()?, &id, force, ttl, &manner),
        Command::Flush => send::flush(&mut fleet()?),
        Command::Doctor { display_url } => doctor::run(global, display_url),
        Command::Watch(arguments) => watch::run(global, &arguments),
        Command::Backup { file } => backup::back_up(global, &file).map(all_well),
        Command::Restore { file, relay_is_intact } => {
            backup::restore(global, &file, relay_is_intact).map(all_well)
        }
    }
}

impl Home {
    /// Says that a change was made: as a sentence, or as JSON.
    fn confirm(&self, sentence: impl std::fmt::Display, json: &serde_json::Value) -> Result<()> {
        if self.json { crate::print::json(json) } else { crate::print::line(sentence) }
    }
}
