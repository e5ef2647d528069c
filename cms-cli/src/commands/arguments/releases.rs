//! The arguments of `release` and `config`.

use std::path::PathBuf;

use beckon_proto::Name;
use clap::{Args, Subcommand};

use super::send::WaitFlags;
use super::standing::RuleChoice;
use super::targets::{Caution, RequiredTargets};

#[derive(Args)]
pub(crate) struct StoreFolder {
    /// The store's folder on this machine [default: as last given]
    #[arg(long, env = "BECKON_STORE", value_name = "DIR")]
    pub store: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum ReleaseCommand {
    /// Put a folder's files into the store under a name. Then copy the store to any web server
    Add {
        /// It will mean these files for ever
        name: Name,
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        #[command(flatten)]
        store: StoreFolder,
    },
    /// Have displays collect a release and keep it, newcomers too
    Assign {
        name: Name,
        #[command(flatten)]
        choice: RuleChoice,
    },
    /// Give each display the release that it had before
    Rollback {
        #[command(flatten)]
        targets: RequiredTargets,
        #[command(flatten)]
        caution: Caution,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// List the releases, and how many displays have each
    List,
    /// Delete from the store the releases that no display is assigned, has, or could roll back to
    Prune {
        #[command(flatten)]
        store: StoreFolder,
        /// Say what would be deleted, and delete nothing
        #[arg(long)]
        dry_run: bool,
        /// Also if the relay has lost what some displays said of their releases
        #[arg(long)]
        force: bool,
    },
}

#[derive(Subcommand)]
pub(crate) enum ConfigCommand {
    /// Check a file and put it into the store, so that the store can be copied before the push
    Add {
        file: PathBuf,
        #[command(flatten)]
        store: StoreFolder,
    },
    /// Lay a file over agents' own configurations. `beckon unset config` takes it away
    Push {
        file: PathBuf,
        #[command(flatten)]
        store: StoreFolder,
        #[command(flatten)]
        choice: RuleChoice,
    },
}
