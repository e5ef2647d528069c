//! `check`: what is wrong with a configuration, without running anything.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use beckon_agent_config::{CommandLine, Config};
use beckon_proto::text::printable;

use crate::program;

pub fn run(file: &Path) -> Result<()> {
    let config = Config::load(file)?;
    config.relay().transpose().with_context(|| file.display().to_string())?;
    let describe = |line: &CommandLine| Some(format!("{}: {}", printable(&line.path), program::flaw(line)?));
    let flaws: Vec<_> = config.programs().filter_map(describe).collect();
    ensure!(flaws.is_empty(), "{} names what cannot run: {}", file.display(), flaws.join("; "));
    Ok(writeln!(std::io::stdout(), "{} is valid.", file.display())?)
}
