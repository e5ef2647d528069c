//! The relay's HTTP port, perhaps behind TLS and proxies.

use std::time::Duration;

use anyhow::{Result, anyhow};
use beckon_proto::api::{Refusal, RefusalKind};
use beckon_sys::tls;
use reqwest::StatusCode;
use reqwest::blocking::{Client, Response};
use reqwest::header::CONTENT_TYPE;
use url::Url;

use super::exchange::Exchange;

#[derive(Default)]
pub struct Port(Option<Client>);

impl Port {
    pub fn exchange(&mut self, url: &Url, token: Option<&str>, json: String, deadline: Duration) -> Exchange {
        let client = match &self.0 {
            Some(client) => client,
            None => match client(url, deadline, Duration::ZERO) {
                Ok(client) => self.0.insert(client),
                Err(error) => return Exchange::NotSent(error),
            },
        };
        let mut request = client.post(url.clone()).header(CONTENT_TYPE, "application/json").body(json);
        // A password in the URL is sent as it is, and is a token too.
        if let Some(token) = token
            && url.password().is_none()
        {
            request = request.bearer_auth(token);
        }
        match request.send().and_then(interpret) {
            Ok(exchange) => exchange,
            Err(error) if error.is_connect() || error.is_builder() => Exchange::NotSent(root_cause(error)),
            Err(error) => Exchange::Lost(root_cause(error)),
        }
    }
}

/// `wait` is how long the relay may rightly hold back its answer.
pub fn client(url: &Url, deadline: Duration, wait: Duration) -> Result<Client> {
    Ok(Client::builder()
        .tls_backend_preconfigured(tls::client_config(url)?)
        .redirect(reqwest::redirect::Policy::none())
        // Shorter, so that a relay that was never reached is known not to have the request.
        .connect_timeout(deadline.mul_f32(0.9))
        .timeout(deadline.saturating_add(wait))
        .build()?)
}

pub fn root_cause(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::from(error.without_url()).root_cause())
}

fn interpret(response: Response) -> reqwest::Result<Exchange> {
    let status = response.status();
    let media_type = response.headers().get(CONTENT_TYPE);
    let is_text = media_type.is_some_and(|value| value.as_bytes().starts_with(b"text/plain"));
    let body = response.bytes()?.to_vec();
    let reason = if is_text {
        format!("{status}: {}", String::from_utf8_lossy(&body).trim())
    } else {
        status.to_string()
    };
    Ok(match status {
        _ if status.is_success() || body.starts_with(br#"{"type":"refused""#) => Exchange::Answer(body),
        StatusCode::UNPROCESSABLE_ENTITY => Exchange::NotUnderstood,
        StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
            Exchange::Refused(Refusal::unavailable(reason))
        }
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            Exchange::Refused(Refusal::new(RefusalKind::Forbidden, reason))
        }
        _ if status.is_server_error() => Exchange::Lost(anyhow!(reason)),
        _ => Exchange::Refused(Refusal::invalid(reason)),
    })
}
