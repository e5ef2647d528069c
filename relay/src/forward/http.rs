//! A peer's HTTP port.

use anyhow::Result;
use beckon_sys::tls;
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use url::Url;

use super::offer::{CONNECT_LIMIT, Failure, REPLY_LIMIT};
use crate::delivery::ForwardResult;

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: Url,
}

impl Client {
    pub fn new(url: &Url) -> Result<Self> {
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::client_config(url)?)
            .connect_timeout(CONNECT_LIMIT)
            .timeout(REPLY_LIMIT)
            .redirect(reqwest::redirect::Policy::none())
            // A kept connection that has died would leave a message in doubt. A fresh one fails first.
            .pool_max_idle_per_host(0)
            .build()?;
        Ok(Self { http, url: url.clone() })
    }

    pub async fn offer(&self, json: String) -> Result<(), Failure> {
        let sent =
            self.http.post(self.url.clone()).header(CONTENT_TYPE, "application/json").body(json).send().await;
        let status = sent.map(|response| response.status()).map_err(|error| {
            let result = if error.is_connect() { ForwardResult::NotTaken } else { ForwardResult::Unknown };
            (result, format!("{:#}", anyhow::Error::from(error.without_url())))
        })?;
        let result = match status {
            _ if status.is_success() => return Ok(()),
            StatusCode::UNPROCESSABLE_ENTITY | StatusCode::PAYLOAD_TOO_LARGE => ForwardResult::Refused,
            StatusCode::SERVICE_UNAVAILABLE => ForwardResult::NotTaken,
            _ if status.is_server_error() => ForwardResult::Unknown,
            // The peer's settings, or a proxy's, may yet be put right.
            _ => ForwardResult::NotTaken,
        };
        Err((result, format!("it answered {status}")))
    }
}
