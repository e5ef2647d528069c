//! The events on a relay's admin port.

use std::time::Duration;

use anyhow::{Result, anyhow};
use beckon_sys::address::without_secrets;
use reqwest::StatusCode;
use reqwest::blocking::Client;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::http;

/// How long the relay waits for an event before it answers with none.
const LONG_POLL: Duration = Duration::from_secs(25);

#[derive(Deserialize)]
pub struct EventPage {
    pub events: Vec<Value>,
    pub next: String,
    #[serde(default)]
    pub missed: bool,
}

pub enum AdminError {
    /// As while the relay restarts.
    Transient(anyhow::Error),
    Permanent(anyhow::Error),
}

pub struct AdminClient {
    client: Client,
    events: Url,
    token: String,
    /// For messages.
    pub address: String,
}

impl AdminClient {
    pub fn new(url: &Url, token: String, deadline: Duration) -> Result<Self> {
        let mut events = url.clone();
        events.set_path(&format!("{}/api/v1/events", url.path().trim_end_matches('/')));
        Ok(Self {
            client: http::client(url, deadline, LONG_POLL)?,
            events,
            token,
            address: without_secrets(url),
        })
    }

    /// Waits for what comes `after` a cursor. With none, returns the cursor for now.
    pub fn events(&self, after: Option<&str>) -> Result<EventPage, AdminError> {
        let (mut url, address) = (self.events.clone(), &self.address);
        if let Some(after) = after {
            url.query_pairs_mut().append_pair("after", after).append_pair("wait", "true");
        }
        let answer = self.client.get(url).bearer_auth(&self.token).send();
        let (status, body) =
            answer.and_then(|response| Ok((response.status(), response.bytes()?))).map_err(|error| {
                if error.is_builder() {
                    return AdminError::Permanent(anyhow!(
                        "the admin token must be one line, as `beckon-relay token` prints it"
                    ));
                }
                AdminError::Transient(
                    http::root_cause(error).context(format!("cannot reach the admin port at {address}")),
                )
            })?;
        let refusal = || {
            let said = serde_json::from_slice::<Value>(&body).unwrap_or_default();
            let reason = said["error"].as_str().map(|reason| format!(": {reason}")).unwrap_or_default();
            format!("{address} answered {status}{reason}")
        };
        match status {
            StatusCode::OK => serde_json::from_slice(&body).map_err(|_| {
                AdminError::Permanent(anyhow!("{address} does not answer as a relay's admin port does"))
            }),
            StatusCode::UNAUTHORIZED => Err(AdminError::Permanent(anyhow!(
                "{}; give the token that `beckon-relay token` prints",
                refusal()
            ))),
            _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Err(AdminError::Transient(anyhow!(refusal())))
            }
            _ => Err(AdminError::Permanent(anyhow!("{}; is that the relay's admin port?", refusal()))),
        }
    }
}
