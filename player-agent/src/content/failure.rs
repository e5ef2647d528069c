//! How a collection fails: what another try may get past, and what is the fault of one item alone.

use std::time::Duration;

use beckon_link::error::{ErrorKind, LinkError};

/// Marks an error that another try may get past.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Transient {
    pub cause: LinkError,
    pub retry_after: Option<Duration>,
}

pub fn mark_transient(cause: LinkError) -> anyhow::Error {
    Transient { cause, retry_after: None }.into()
}

pub fn transient(cause: impl std::fmt::Display) -> anyhow::Error {
    mark_transient(ErrorKind::Other.because(cause))
}

/// Keeps its kind, for whoever asks why a collection failed.
pub fn given_up(error: &anyhow::Error, remark: impl std::fmt::Display) -> anyhow::Error {
    let kind =
        error.downcast_ref::<Transient>().map_or(ErrorKind::HttpStatus, |transient| transient.cause.kind);
    kind.because(format_args!("{error:#}{remark}")).into()
}

pub fn retry_after(error: &anyhow::Error) -> Option<Duration> {
    error.downcast_ref::<Transient>()?.retry_after
}

/// Whether the next item could fare better. It could not if the link, the disk or the whole source has failed.
pub fn is_of_one_item(error: &anyhow::Error) -> bool {
    match error.downcast_ref::<Transient>() {
        Some(Transient { cause, retry_after }) => {
            retry_after.is_none() && matches!(cause.kind, ErrorKind::Other | ErrorKind::HttpStatus)
        }
        None => !(error.is::<LinkError>() || error.is::<std::io::Error>() || error.is::<rusqlite::Error>()),
    }
}
