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
        let mut url = self.events.clone();
        if let Some(after) = after {
            url.query_pairs_mut().append_pair("after", after).append_pair("wait", "true");
        }
        let request = self.client.get(url).bearer_auth(&self.token);
        let response = request.send().map_err(|error| self.no_answer(error))?;
        let status = response.status();
        let body = response.bytes().map_err(|error| self.no_answer(error))?;
        if status != StatusCode::OK {
            return Err(self.refusal(status, &body));
        }
        serde_json::from_slice(&body).map_err(|_| {
            AdminError::Permanent(anyhow!("{} does not answer as a relay's admin port does", self.address))
        })
    }

    fn no_answer(&self, error: reqwest::Error) -> AdminError {
        if error.is_builder() {
            let rule = "the admin token must be one line, as `beckon-relay token` prints it";
            return AdminError::Permanent(anyhow!(rule));
        }
        let context = format!("cannot reach the admin port at {}", self.address);
        AdminError::Transient(http::root_cause(error).context(context))
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> AdminError {
        let mut refusal = format!("{} answered {status}", self.address);
        let said = serde_json::from_slice::<Value>(body).unwrap_or_default();
        if let Some(reason) = said["error"].as_str() {
            refusal += &format!(": {reason}");
        }
        if status == StatusCode::UNAUTHORIZED {
            AdminError::Permanent(anyhow!("{refusal}; give the token that `beckon-relay token` prints"))
        } else if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            AdminError::Transient(anyhow!(refusal))
        } else {
            AdminError::Permanent(anyhow!("{refusal}; is that the relay's admin port?"))
        }
    }
}
