//! `config`.

use anyhow::Result;
use beckon_proto::standing::{Slot, SlotValue};
use serde_json::json;

use super::arguments::ConfigCommand;
use super::exit::Exit;
use super::invocation::Invocation;
use super::{print, standing};
use crate::fleet::configs;

pub fn run(cli: &Invocation, command: ConfigCommand) -> Result<Exit> {
    match command {
        ConfigCommand::Add { file, store } => {
            let home = cli.open_home()?;
            let config = configs::prepare(&home, &file)?;
            configs::add(&home, &config, store.store.as_deref())?;
            let path = config.pushed.path();
            cli.confirm(
                format_args!("{} is valid, and is in the store as {path}.", file.display()),
                &json!({"path": path}),
            )?;
            Ok(Exit::AllWell)
        }
        ConfigCommand::Push { file, store, choice } => {
            let is_dry_run = choice.caution.dry_run;
            standing::make_rule(cli, Slot::config(), choice, None, |home| {
                let config = configs::prepare(home, &file)?;
                if !is_dry_run && configs::add(home, &config, store.store.as_deref())? {
                    print::note(format_args!(
                        "{} is new in the store, so the web server needs it",
                        config.pushed.path()
                    ));
                }
                Ok(SlotValue::Config(config.pushed))
            })
        }
    }
}
