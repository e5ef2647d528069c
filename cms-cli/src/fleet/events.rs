//! Following a relay's events, through its admin port. It needs no home.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use beckon_sys::Backoff;
use beckon_sys::address::admin_url;
use serde_json::Value;
use url::Url;

use super::config::{HomeConfig, SecretSource};
use super::home::Home;
use super::observer::Observer;
use crate::client::{AdminClient, AdminError, EventPage};
use crate::registry::Registry;

const ADMIN_PORT: u16 = 8082;
const RECONNECT: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));

/// Gives each event since it was opened once and in order, or else a notice that some were missed.
pub struct Subscription {
    admin: AdminClient,
    cursor: String,
    observer: Arc<dyn Observer>,
}

impl Subscription {
    /// With no `address`, looks for the admin port on the relay's host.
    pub fn open(
        config: &HomeConfig,
        observer: Arc<dyn Observer>,
        address: Option<&str>,
        token: &SecretSource,
    ) -> Result<Self> {
        let url = match address {
            Some(text) => admin_url(text).context("--admin")?,
            None => beside_the_relay(config, observer.clone())?,
        };
        let token = token.read()?.context(
            "give the token that `beckon-relay token` prints, in --admin-token-file FILE or in BECKON_ADMIN_TOKEN",
        )?;
        let admin = AdminClient::new(&url, token, config.deadline)?;
        // A wrong address is an error at the start, and an outage only later.
        let cursor = match admin.events(None) {
            Ok(page) => page.next,
            Err(AdminError::Transient(error) | AdminError::Permanent(error)) => return Err(error),
        };
        observer.notice(&format!("watching {}", admin.address));
        Ok(Self { admin, cursor, observer })
    }

    /// Waits a while for events, and sits out any outage. They stay JSON, since a newer relay may have new kinds.
    pub fn next_events(&mut self) -> Result<Vec<Value>> {
        let page = self.next_page()?;
        if page.missed {
            self.observer
                .notice("some events were missed, because the relay restarted or they came too fast");
        }
        self.cursor = page.next;
        Ok(page.events)
    }

    fn next_page(&self) -> Result<EventPage> {
        let mut backoff = RECONNECT;
        let mut is_down = false;
        loop {
            match self.admin.events(Some(&self.cursor)) {
                Ok(page) => {
                    if is_down {
                        self.observer.notice(&format!("watching {} again", self.admin.address));
                    }
                    return Ok(page);
                }
                Err(AdminError::Permanent(error)) => return Err(error),
                Err(AdminError::Transient(error)) => {
                    if !is_down {
                        self.observer.notice(&format!("{error:#}; still trying"));
                    }
                    is_down = true;
                    std::thread::sleep(backoff.next_pause());
                }
            }
        }
    }
}

fn beside_the_relay(config: &HomeConfig, observer: Arc<dyn Observer>) -> Result<Url> {
    let relay = match config.given_relays()? {
        Some(urls) => Some(urls[0].clone()),
        None if Registry::exists(&config.folder) => Some(Home::open(config, observer)?.relay.url().clone()),
        None => None,
    };
    let host = relay.as_ref().and_then(Url::host_str).unwrap_or("localhost");
    // Where the CMS's token goes only under TLS, so does this one.
    let uses_tls = relay.as_ref().is_some_and(|relay| relay.scheme() == "https");
    let scheme = if uses_tls { "https" } else { "http" };
    admin_url(&format!("{scheme}://{host}:{ADMIN_PORT}"))
}
