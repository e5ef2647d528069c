//! Writes each program's man pages and completions from its own command line, so that they cannot fall behind.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory, Parser};
use clap_complete::Shell;

/// Where Debian's shells look.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Fish, "fish/vendor_completions.d"),
    (Shell::Zsh, "zsh/vendor-completions"),
];

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// beckon, beckon-agent or beckon-relay
    program: String,
    /// The folder that will be /usr/share
    share: PathBuf,
}

fn main() -> Result<()> {
    let Arguments { program, share } = Arguments::parse();
    let commands = [
        beckon_cli::arguments::Arguments::command(),
        beckon_agent::cli::Arguments::command(),
        beckon_relay::config::command(),
    ];
    let found = commands.into_iter().find(|command| command.get_name() == program);
    write(found.with_context(|| format!("there is no program {program}"))?, &share)
}

fn write(mut command: Command, share: &Path) -> Result<()> {
    let folder = |name| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(command.clone(), folder("man/man1")?)?;
    let program = command.get_name().to_owned();
    for (shell, name) in COMPLETIONS {
        clap_complete::generate_to(shell, &mut command, &program, folder(name)?)?;
    }
    Ok(())
}
