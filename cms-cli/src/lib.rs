//! The `beckon` command: keeps the fleet's registry, seals and sends instructions, and reads their outcomes.

pub mod arguments;

mod actions;
mod client;
mod commands;
mod home;
mod import;
mod names;
mod newcomers;
mod print;
mod recovery;
mod registry;
mod sending;
mod sharing;

pub use commands::run;

use std::process::ExitCode;

/// How a command ended, short of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    AllWell = 0,
    /// What went wrong is in the report.
    Failed = 1,
    NotAllSucceeded = 3,
    Spooled = 4,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
