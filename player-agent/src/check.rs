//! `check`: what is wrong with a configuration, without running anything.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use beckon_proto::text::printable;

use crate::config::Config;
use crate::program;

pub fn run(file: &Path) -> Result<()> {
    let config = Config::load(file)?;
    config.relay().transpose().with_context(|| file.display().to_string())?;
    let missing = config.programs().filter(|line| program::find(line).is_none());
    let missing: Vec<_> = missing.map(|line| printable(&line.path).to_string()).collect();
    ensure!(
        missing.is_empty(),
        "{} names programs that are not there: {}",
        file.display(),
        missing.join(", ")
    );
    Ok(writeln!(std::io::stdout(), "{} is valid.", file.display())?)
}
