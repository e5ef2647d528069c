//! XMR's `config.json`, of either generation, and its `XMR_*` variables.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Map, Value};

use super::raw::{RawConfig, text_of};
use super::{OFF, is_off};

/// XMR's key in a file, its variable, and what it means here.
const KEYS: [(&str, &str, Meaning); 14] = [
    ("listenOn", "", Meaning::Same("cms_zmq")),
    ("pubOn", "", Meaning::Same("display_zmq")),
    ("sockets.api", "XMR_SOCKETS_API", Meaning::Same("cms_http")),
    ("sockets.ws", "XMR_SOCKETS_WS", Meaning::Same("display_ws")),
    ("sockets.zmq", "", Meaning::Same("display_zmq")),
    ("", "XMR_SOCKETS_ZM_PORT", Meaning::DisplayPort),
    ("queueSize", "XMR_QUEUE_SIZE", Meaning::QueueSize),
    ("queuePoll", "XMR_QUEUE_POLL", Meaning::QueuePoll),
    ("debug", "XMR_DEBUG", Meaning::Debug),
    ("relayMessages", "XMR_RELAY_MESSAGES", Meaning::Same("forward_http")),
    ("relayOldMessages", "XMR_RELAY_OLD_MESSAGES", Meaning::Same("forward_zmq")),
    ("ipv6PubSupport", "XMR_IPV6PUBSUPPORT", Meaning::Nothing(DUAL_STACK)),
    ("ipv6RespSupport", "XMR_IPV6RESPSUPPORT", Meaning::Nothing(DUAL_STACK)),
    ("", "XMR_PHP_MEMORY_LIMIT", Meaning::Nothing("there is no PHP here")),
];

const DUAL_STACK: &str = "* always means both IPv4 and IPv6";

#[derive(Clone, Copy)]
enum Meaning {
    Same(&'static str),
    DisplayPort,
    QueueSize,
    QueuePoll,
    Debug,
    Nothing(&'static str),
}

/// XMR sends `size` messages every `poll` seconds. Either may come from the file or a variable.
#[derive(Default)]
pub(super) struct Queue {
    size: Option<(f64, String)>,
    poll: Option<(f64, String)>,
}

pub(super) fn read_file(raw: &mut RawConfig, queue: &mut Queue, text: &str, path: &Path) -> Result<()> {
    let file = path.display();
    let mut entries: Map<String, Value> =
        serde_json::from_str(text).with_context(|| format!("{file} is not valid JSON"))?;
    if let Some(Value::Object(sockets)) = entries.remove("sockets") {
        entries.extend(sockets.into_iter().map(|(key, value)| (format!("sockets.{key}"), value)));
    }
    let meaning_of =
        |key: &str| KEYS.iter().find(|known| !key.is_empty() && known.0.eq_ignore_ascii_case(key));
    ensure!(entries.keys().any(|key| meaning_of(key).is_some()), "{file} holds none of XMR's settings");

    // A port that this XMR did not have may be in use by something else.
    let has_ports =
        entries.keys().any(|key| matches!(meaning_of(key), Some(("listenOn" | "sockets.api", ..))));
    for port in ["cms_zmq", "cms_http", "display_ws"].into_iter().filter(|_| has_ports) {
        raw.set(port, OFF.into(), format!("not in {file}"));
    }
    for (key, value) in entries.iter().filter(|(_, value)| !value.is_null()) {
        let source = format!("{key} in {file}");
        match meaning_of(key) {
            Some(&(.., meaning)) => {
                apply(raw, queue, meaning, text_of(value).with_context(|| source.clone())?, source)?
            }
            None => raw.note(format!("{source} has no effect: XMR has no such setting")),
        }
    }
    Ok(())
}

pub(super) fn read_variables(raw: &mut RawConfig, queue: &mut Queue) -> Result<()> {
    for (_, variable, meaning) in KEYS.into_iter().filter(|(_, variable, _)| !variable.is_empty()) {
        if let Some(text) = std::env::var(variable).ok().filter(|text| !text.trim().is_empty()) {
            apply(raw, queue, meaning, text, variable.into())?;
        }
    }
    Ok(())
}

fn apply(
    raw: &mut RawConfig,
    queue: &mut Queue,
    meaning: Meaning,
    text: String,
    source: String,
) -> Result<()> {
    // XMR's container pastes variables into JSON, so operators have had to quote some of them.
    let text = text.trim().trim_matches('"').to_owned();
    let number = || {
        let number = text.parse::<f64>().ok().filter(|number| number.is_normal() && *number > 0.0);
        number.ok_or_else(|| anyhow!("{source} is {text:?}; expected a number above 0"))
    };
    match meaning {
        Meaning::Same(setting) => raw.set(setting, if is_off(&text) { OFF.into() } else { text }, source),
        Meaning::DisplayPort => raw.set("display_zmq", format!("*:{text}"), source),
        Meaning::Debug => {
            raw.set("log_level", if is_off(&text) || text == "0" { "info" } else { "debug" }.into(), source)
        }
        Meaning::Nothing(reason) => raw.note(format!("{source} has no effect: {reason}")),
        Meaning::QueueSize => queue.size = Some((number()?, source)),
        Meaning::QueuePoll => queue.poll = Some((number()?, source)),
    }
    Ok(())
}

impl Queue {
    pub(super) fn set_pace(self, raw: &mut RawConfig) {
        if self.size.is_some() || self.poll.is_some() {
            let (size, size_source) = self.size.unwrap_or((10.0, "XMR's queueSize of 10".into()));
            let (poll, poll_source) = self.poll.unwrap_or((5.0, "XMR's queuePoll of 5".into()));
            raw.set("pace", (size / poll).to_string(), format!("{size_source}, over {poll_source}"));
        }
    }
}
