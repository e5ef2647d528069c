//! What one of the doctor's steps found.

use std::fmt::Display;

use beckon_link::error::LinkError;
use beckon_proto::api::RefusalKind;
use serde::Serialize;

use crate::client::RelayError;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// Worth knowing, and no failure.
    Note,
    #[serde(rename = "trouble")]
    Error,
}

/// Every finding but an `Ok` one has advice.
#[derive(Serialize)]
pub struct Finding {
    #[serde(rename = "state")]
    pub severity: Severity,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round_trip_ms: Option<f64>,
}

impl Finding {
    pub(super) fn ok(detail: impl Display) -> Self {
        Self { severity: Severity::Ok, detail: format!("{detail:#}"), advice: None, round_trip_ms: None }
    }

    pub(super) fn note(detail: impl Display, advice: &'static str) -> Self {
        Self { severity: Severity::Note, advice: Some(advice), ..Self::ok(detail) }
    }

    pub(super) fn error(detail: impl Display, advice: &'static str) -> Self {
        Self { severity: Severity::Error, ..Self::note(detail, advice) }
    }
}

impl From<LinkError> for Finding {
    fn from(error: LinkError) -> Self {
        Self::error(&error, error.kind.advice())
    }
}

impl From<RelayError> for Finding {
    fn from(error: RelayError) -> Self {
        Self::error(&error, advice_for(&error))
    }
}

fn advice_for(error: &RelayError) -> &'static str {
    match error {
        RelayError::Unreachable { .. } => {
            "check that the relay runs, and that its --cms-zmq or --cms-http is an address that this machine can reach"
        }
        RelayError::NoAnswer { .. } => {
            "check that this is a CMS port, see the relay's log, or raise --deadline"
        }
        RelayError::StockXmr => {
            "`beckon send` works through it, with no outcomes; the rest needs beckon-relay"
        }
        RelayError::Refused(refusal) => match refusal.kind {
            RefusalKind::Forbidden => "give --token-file, or add this machine to the relay's cms_allow",
            RefusalKind::Unavailable | RefusalKind::InDoubt => {
                "see the relay's log, and its disk or its NATS servers"
            }
            RefusalKind::Invalid | RefusalKind::TooLarge => {
                "check the address: the CMS ports are 50001 for tcp:// and 8081 for http://, unless changed"
            }
        },
    }
}
