//! `watch`.

use anyhow::Result;
use beckon_proto::{Channel, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::arguments::WatchArguments;
use super::exit::Exit;
use super::invocation::Invocation;
use super::print::{self, local_time};
use crate::fleet::SecretSource;
use crate::fleet::events::Subscription;

#[derive(Deserialize)]
struct RelayEvent {
    at: Timestamp,
    channel: Option<Channel>,
    name: Option<String>,
    #[serde(flatten)]
    kind: RelayEventKind,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum RelayEventKind {
    Online { address: String },
    Offline { reason: Option<String> },
    Send { send: String, label: Option<String> },
    Outcome { id: String, state: String, reason: Option<String> },
}

pub fn run(cli: &Invocation, arguments: WatchArguments) -> Result<Exit> {
    let token = SecretSource { file: arguments.admin_token_file, variable: "BECKON_ADMIN_TOKEN" };
    let mut subscription =
        Subscription::open(&cli.config, cli.observer.clone(), arguments.admin.as_deref(), &token)?;
    loop {
        for event in subscription.next_events()? {
            if cli.json {
                print::json(&event)?;
            } else {
                print_event(event)?;
            }
        }
    }
}

fn print_event(event: Value) -> Result<()> {
    // A newer relay may have kinds of event that this release does not know.
    let Ok(RelayEvent { at, channel, name, kind }) = serde_json::from_value(event) else { return Ok(()) };
    let display = name.or(channel.map(|channel| channel.short().to_string())).unwrap_or_default();
    let line = |word: &str, subject: &str, remark: Option<String>| {
        let remark = remark.map(|remark| format!(": {remark}")).unwrap_or_default();
        print::line(format_args!("{}  {word:11}  {subject}{remark}", local_time(at)))
    };
    match kind {
        RelayEventKind::Online { address } => line("online", &format!("{display} from {address}"), None),
        RelayEventKind::Offline { reason } => line("offline", &display, reason),
        RelayEventKind::Send { send, label } => line("send", &send, label),
        RelayEventKind::Outcome { id, state, reason } => {
            line(&state, &format!("{display} (message {id:.16})"), reason)
        }
    }
}
