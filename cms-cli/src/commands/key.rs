//! `key`.

use anyhow::Result;
use serde_json::json;

use super::arguments::KeyCommand;
use super::exit::Exit;
use super::invocation::Invocation;
use crate::fleet::keys;
use crate::fleet::text::count;

pub fn run(cli: &Invocation, command: KeyCommand) -> Result<Exit> {
    let home = &mut cli.open_home()?;
    match command {
        KeyCommand::Export => {
            let secret = keys::export(home)?;
            cli.confirm(&secret, &json!({"secret": secret}))?;
        }
        KeyCommand::Rotate { revoke } => {
            let rotated = keys::rotate(home, revoke)?;
            cli.confirm(
                "Replaced the CMS's key. Each agent follows when it next connects.",
                &json!(rotated),
            )?;
        }
        KeyCommand::RotateDisplay { targets, .. } => {
            let names = keys::rotate_displays(home, &targets.into())?;
            let agents = count(names.len(), "agent");
            let sentence = format!("Told {agents} to make a new key. Each does so when it next connects.");
            cli.confirm(sentence, &json!({"displays": names}))?;
        }
    }
    Ok(Exit::AllWell)
}
