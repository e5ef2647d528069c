//! How a collection fails: what another try may get past, and what is the fault of one item alone.

use std::time::Duration;

use beckon_link::error::{Kind, LinkError};

/// Marks an error that another try may get past.
#[derive(Debug, thiserror::Error)]
#[error("{trouble}")]
pub struct Passing {
    pub trouble: LinkError,
    pub retry_after: Option<Duration>,
}

pub fn may_pass(trouble: LinkError) -> anyhow::Error {
    Passing { trouble, retry_after: None }.into()
}

pub fn passing(cause: impl std::fmt::Display) -> anyhow::Error {
    may_pass(Kind::Other.because(cause))
}

/// Keeps its kind, for whoever asks why a collection failed.
pub fn given_up(error: &anyhow::Error, remark: impl std::fmt::Display) -> anyhow::Error {
    let kind = error.downcast_ref::<Passing>().map_or(Kind::HttpStatus, |passing| passing.trouble.kind);
    kind.because(format_args!("{error:#}{remark}")).into()
}

pub fn retry_after(error: &anyhow::Error) -> Option<Duration> {
    error.downcast_ref::<Passing>()?.retry_after
}

/// Whether the next item could fare better. It could not if the link, the disk or the whole source has failed.
pub fn is_of_one_item(error: &anyhow::Error) -> bool {
    match error.downcast_ref::<Passing>() {
        Some(Passing { trouble, retry_after }) => {
            retry_after.is_none() && matches!(trouble.kind, Kind::Other | Kind::HttpStatus)
        }
        None => !(error.is::<LinkError>() || error.is::<std::io::Error>() || error.is::<rusqlite::Error>()),
    }
}
