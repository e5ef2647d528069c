//! Locks between the processes that share a home. Each call waits, and the lock lasts as long as the file.

use std::fs::File;

use anyhow::{Context, Result};
use beckon_proto::SendId;
use beckon_sys::files;

use super::home::Home;

pub fn spool(home: &Home) -> Result<File> {
    take(home, "spool")
}

/// Take it after the spool's, never before. Sends share a few files, so that none is left behind.
pub fn send(home: &Home, send: SendId) -> Result<File> {
    take(home, &format!("send-{:x}", send.0[7] % 16))
}

pub fn slots(home: &Home) -> Result<File> {
    take(home, "slots")
}

/// Held while any roll-out is advanced or changed. Take it before any other.
pub fn rollouts(home: &Home) -> Result<File> {
    take(home, "rollouts")
}

/// Held while a rule is added, and while releases are pruned.
pub fn rules(home: &Home) -> Result<File> {
    take(home, "rules")
}

pub fn doctor(home: &Home) -> Result<File> {
    take(home, "doctor")
}

fn take(home: &Home, name: &str) -> Result<File> {
    let file = files::open_private(&home.config.folder.join("locks").join(name))?;
    file.lock().with_context(|| format!("cannot take the lock {name}"))?;
    Ok(file)
}
