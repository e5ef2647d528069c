//! Why a request failed, and whether it may have arrived all the same.

use beckon_proto::api::{Refusal, RefusalKind};

pub(super) type Result<T> = std::result::Result<T, RelayError>;

#[derive(Debug, thiserror::Error)]
pub enum RelayError {
    /// The request certainly did not arrive.
    #[error("cannot reach the relay at {relay}: {cause}")]
    Unreachable { relay: String, cause: String },
    /// It may have been carried out.
    #[error("the relay at {relay} did not answer: {cause}")]
    NoAnswer { relay: String, cause: String },
    #[error("the relay refused: {0}")]
    Refused(Refusal),
    #[error("the relay is a stock XMR, which can only pass messages on")]
    StockXmr,
}

impl RelayError {
    /// Whether the same request may work later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::NoAnswer { .. } => true,
            Self::Refused(refusal) => refusal.kind == RefusalKind::Unavailable,
            Self::StockXmr => false,
        }
    }

    /// What two attempts at one request come to. Once it may have arrived, nothing shows that it did not.
    pub(super) fn followed_by(self, next: Self) -> Self {
        match (self, next) {
            (Self::NoAnswer { relay, cause }, other) | (other, Self::NoAnswer { relay, cause }) => {
                Self::NoAnswer { relay, cause: format!("{cause}; {other}") }
            }
            (_, permanent) if !permanent.is_transient() => permanent,
            (Self::Unreachable { relay, cause }, other) | (other, Self::Unreachable { relay, cause }) => {
                Self::Unreachable { relay, cause: format!("{cause}; {other}") }
            }
            (_, unavailable) => unavailable,
        }
    }
}
