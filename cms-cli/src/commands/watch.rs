//! `watch`.

use std::time::Duration;

use anyhow::{Context, Result};
use beckon_proto::{Channel, Timestamp};
use beckon_sys::address::admin_url;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::Exit;
use crate::arguments::{Global, WatchArguments};
use crate::client::admin::{AdminClient, AdminError, EventPage};
use crate::home::{Home, read_token};
use crate::print::{self, local_time, note};
use crate::registry::Registry;

const ADMIN_PORT: u16 = 8082;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct Event {
    at: Timestamp,
    channel: Option<Channel>,
    name: Option<String>,
    #[serde(flatten)]
    what: What,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum What {
    Online { address: String },
    Offline { reason: Option<String> },
    Send { send: String, label: Option<String> },
    Outcome { id: String, state: String, reason: Option<String> },
}

pub fn run(global: &Global, arguments: &WatchArguments) -> Result<Exit> {
    let url = match &arguments.admin {
        Some(text) => admin_url(text).context("--admin")?,
        None => beside_the_relay(global)?,
    };
    let token = read_token(arguments.admin_token_file.as_deref(), "BECKON_ADMIN_TOKEN")?.context(
        "give the token that `beckon-relay token` prints, in --admin-token-file FILE or in BECKON_ADMIN_TOKEN",
    )?;
    let admin = AdminClient::new(&url, token, global.deadline)?;
    // A wrong address is an error at the start, and an outage only later.
    let mut cursor = admin
        .events(None)
        .map_err(|(AdminError::Transient(error) | AdminError::Permanent(error))| error)?
        .next;
    note(format_args!("watching {}", admin.address));
    loop {
        let EventPage { events, next, missed } = next_page(&admin, &cursor)?;
        if missed {
            note("some events were missed, because the relay restarted or they came too fast");
        }
        events
            .into_iter()
            .try_for_each(|event| if global.json { print::json(&event) } else { show(event) })?;
        cursor = next;
    }
}

fn beside_the_relay(global: &Global) -> Result<Url> {
    let relay = match global.relay_urls()? {
        Some(urls) => Some(urls[0].clone()),
        None if Registry::exists(&global.home) => Some(Home::open(global)?.relay.url().clone()),
        None => None,
    };
    let host = relay.as_ref().and_then(Url::host_str).unwrap_or("localhost");
    // Where the CMS's token goes only under TLS, so does this one.
    let scheme = if relay.as_ref().is_some_and(|relay| relay.scheme() == "https") { "https" } else { "http" };
    admin_url(&format!("{scheme}://{host}:{ADMIN_PORT}"))
}

fn next_page(admin: &AdminClient, cursor: &str) -> Result<EventPage> {
    let mut pause = FIRST_PAUSE;
    loop {
        match admin.events(Some(cursor)) {
            Ok(page) => {
                if pause > FIRST_PAUSE {
                    note(format_args!("watching {} again", admin.address));
                }
                return Ok(page);
            }
            Err(AdminError::Permanent(error)) => return Err(error),
            Err(AdminError::Transient(error)) if pause == FIRST_PAUSE => {
                note(format_args!("{error:#}; still trying"))
            }
            Err(AdminError::Transient(_)) => {}
        }
        std::thread::sleep(pause);
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
}

fn show(event: Value) -> Result<()> {
    // A newer relay may have kinds of event that this release does not know.
    let Ok(Event { at, channel, name, what }) = serde_json::from_value(event) else { return Ok(()) };
    let display = name.or(channel.map(|channel| channel.short().to_string())).unwrap_or_default();
    let because = |reason: Option<String>| reason.map(|reason| format!(": {reason}")).unwrap_or_default();
    let (word, rest) = match what {
        What::Online { address } => ("online".into(), format!("{display} from {address}")),
        What::Offline { reason } => ("offline".into(), format!("{display}{}", because(reason))),
        What::Send { send, label } => ("send".into(), format!("{send}{}", because(label))),
        What::Outcome { id, state, reason } => {
            (state, format!("{display} (message {id:.16}){}", because(reason)))
        }
    };
    print::line(format_args!("{}  {word:11}  {rest}", local_time(at)))
}
