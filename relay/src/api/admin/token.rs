//! The admin token.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use beckon_sys::files;

use crate::config::Settings;

fn path(settings: &Settings) -> PathBuf {
    settings.data_dir.join("admin-token")
}

pub fn read(settings: &Settings) -> Result<String> {
    if let Some(token) = &settings.admin_token {
        return Ok(token.clone());
    }
    let path = path(settings);
    ensure!(
        path.try_exists().unwrap_or(true),
        "there is no {}; the relay makes it when it first starts. Is that its data folder?",
        path.display()
    );
    let token = files::read_text(&path)?.trim().to_owned();
    ensure!(!token.is_empty(), "{} is empty; delete it, and the relay makes a new token", path.display());
    Ok(token)
}

pub(super) fn read_or_make(settings: &Settings) -> Result<String> {
    if settings.admin_token.is_none() && !path(settings).exists() {
        let mut draft = files::draft_beside(&path(settings))?;
        writeln!(draft, "{}", hex::encode(rand::random::<[u8; 24]>()))?;
        files::publish(draft, &path(settings))?;
    }
    read(settings)
}
