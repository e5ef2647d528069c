//! One of the relay's addresses.

use std::time::Duration;

use beckon_proto::api::{Refusal, RefusalKind, Reply, Request};
use beckon_proto::{Envelope, to_json};
use beckon_sys::address::without_secrets;
use url::Url;

use super::error::{RelayError, Result};
use super::exchange::Exchange;
use super::{http, zeromq};

enum Port {
    ZeroMq(zeromq::Port),
    Http(http::Port),
}

/// It makes one request at a time and never repeats one. Its error says whether the request may have arrived.
pub struct Endpoint {
    url: Url,
    token: Option<String>,
    deadline: Duration,
    port: Port,
}

impl Endpoint {
    pub fn new(url: Url, token: Option<String>, deadline: Duration) -> Self {
        let port = if url.scheme() == "tcp" {
            Port::ZeroMq(Default::default())
        } else {
            Port::Http(Default::default())
        };
        Self { url, token, deadline, port }
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub(super) fn ask(&mut self, request: &Request) -> Result<Reply> {
        let answer = self.exchange(|token| request.encode(token))?;
        match serde_json::from_slice(&answer) {
            Ok(Reply::Refused(Refusal { kind: RefusalKind::InDoubt, reason })) => {
                Err(RelayError::NoAnswer { relay: without_secrets(&self.url), cause: reason })
            }
            Ok(Reply::Refused(refusal)) => Err(RelayError::Refused(refusal)),
            Ok(reply) => Ok(reply),
            Err(_) => Err(self.not_a_relay()),
        }
    }

    /// Sends one envelope as a Xibo CMS would, and returns whether it was taken.
    pub(super) fn offer(&mut self, envelope: &Envelope) -> Result<bool> {
        match self.exchange(|_| to_json(envelope)) {
            Ok(_) => Ok(true),
            Err(RelayError::StockXmr) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub(super) fn not_a_relay(&self) -> RelayError {
        let relay = without_secrets(&self.url);
        RelayError::Refused(Refusal::invalid(format_args!(
            "{relay} does not answer as a relay's CMS port does"
        )))
    }

    fn exchange(&mut self, json: impl FnOnce(Option<&str>) -> String) -> Result<Vec<u8>> {
        let url = &self.url;
        let token = self.token.as_deref();
        let exchange = match &mut self.port {
            Port::ZeroMq(port) => port.exchange(url, &json(token.or(url.password())), self.deadline),
            Port::Http(port) => port.exchange(url, token, json(None), self.deadline),
        };
        let relay = without_secrets(url);
        match exchange {
            Exchange::Answer(bytes) => Ok(bytes),
            Exchange::NotUnderstood => Err(RelayError::StockXmr),
            Exchange::Refused(refusal) => Err(RelayError::Refused(refusal)),
            Exchange::NotSent(cause) => Err(RelayError::Unreachable { relay, cause: format!("{cause:#}") }),
            Exchange::Lost(cause) => Err(RelayError::NoAnswer { relay, cause: format!("{cause:#}") }),
        }
    }
}
