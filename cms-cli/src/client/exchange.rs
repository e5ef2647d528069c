//! What both kinds of CMS port give back.

use beckon_proto::api::Refusal;

/// How one exchange went, in terms that both ports share.
pub(super) enum Exchange {
    Answer(Vec<u8>),
    /// XMR's way of saying no.
    NotUnderstood,
    Refused(Refusal),
    NotSent(anyhow::Error),
    Lost(anyhow::Error),
}
