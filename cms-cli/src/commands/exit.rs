//! Exit statuses.

use std::process::ExitCode;

use crate::fleet::sends::Completion;

/// How a command ended, short of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    AllWell = 0,
    /// What went wrong is in the report.
    Failed = 1,
    NotAllSucceeded = 3,
    Spooled = 4,
    /// As a shell reports a program that Ctrl-C has ended.
    Interrupted = 130,
}

impl From<Completion> for Exit {
    fn from(completion: Completion) -> Self {
        match completion {
            Completion::Succeeded => Self::AllWell,
            Completion::FellShort => Self::NotAllSucceeded,
            Completion::Spooled => Self::Spooled,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
