//! XMR's `config.json`, of either generation, and its `XMR_*` variables.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use beckon_sys::files;
use serde_json::{Map, Value};

use super::parse::{OFF, is_off, text_of};
use super::settings::name_of;

/// XMR's key in a file, its variable, and what it means here.
const KEYS: [(&str, &str, Meaning); 14] = [
    ("listenOn", "", Meaning::Same(name_of!(cms_zmq))),
    ("pubOn", "", Meaning::Same(name_of!(display_zmq))),
    ("sockets.api", "XMR_SOCKETS_API", Meaning::Same(name_of!(cms_http))),
    ("sockets.ws", "XMR_SOCKETS_WS", Meaning::Same(name_of!(display_ws))),
    ("sockets.zmq", "", Meaning::Same(name_of!(display_zmq))),
    ("", "XMR_SOCKETS_ZM_PORT", Meaning::DisplayPort),
    ("queueSize", "XMR_QUEUE_SIZE", Meaning::QueueSize),
    ("queuePoll", "XMR_QUEUE_POLL", Meaning::QueuePoll),
    ("debug", "XMR_DEBUG", Meaning::Debug),
    ("relayMessages", "XMR_RELAY_MESSAGES", Meaning::Same(name_of!(forward_http))),
    ("relayOldMessages", "XMR_RELAY_OLD_MESSAGES", Meaning::Same(name_of!(forward_zmq))),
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

#[derive(Default)]
pub struct XmrConfig {
    /// Our name, the text and its source. A later one wins.
    pub settings: Vec<(&'static str, String, String)>,
    pub notes: Vec<String>,
    /// XMR sends `queue_size` messages every `queue_poll` seconds. Each has its source beside it.
    queue_size: Option<(f64, String)>,
    queue_poll: Option<(f64, String)>,
}

impl XmrConfig {
    pub fn read<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Result<Self> {
        let mut xmr = Self::default();
        for path in paths {
            xmr.read_file(path)?;
        }
        for (_, variable, meaning) in KEYS.into_iter().filter(|(_, variable, _)| !variable.is_empty()) {
            if let Some(text) = std::env::var(variable).ok().filter(|text| !text.trim().is_empty()) {
                xmr.apply(meaning, &text, variable.into())?;
            }
        }
        if xmr.queue_size.is_some() || xmr.queue_poll.is_some() {
            let (size, size_source) = xmr.queue_size.take().unwrap_or((10.0, "XMR's queueSize of 10".into()));
            let (poll, poll_source) = xmr.queue_poll.take().unwrap_or((5.0, "XMR's queuePoll of 5".into()));
            xmr.set(name_of!(pace), size / poll, format!("{size_source}, over {poll_source}"));
        }
        Ok(xmr)
    }

    fn read_file(&mut self, path: &Path) -> Result<()> {
        let file = path.display();
        let mut values: Map<String, Value> = serde_json::from_str(&files::read_text(path)?)
            .with_context(|| format!("{file} is not valid JSON"))?;
        if let Some(Value::Object(sockets)) = values.remove("sockets") {
            values.extend(sockets.into_iter().map(|(key, value)| (format!("sockets.{key}"), value)));
        }
        let find = |key: &str| KEYS.iter().find(|known| !key.is_empty() && known.0.eq_ignore_ascii_case(key));
        ensure!(values.keys().any(|key| find(key).is_some()), "{file} holds none of XMR's settings");

        // A port that this XMR did not have may be in use by something else.
        if values.keys().any(|key| matches!(find(key), Some(("listenOn" | "sockets.api", ..)))) {
            for port in [name_of!(cms_zmq), name_of!(cms_http), name_of!(display_ws)] {
                self.set(port, OFF, format!("not in {file}"));
            }
        }
        for (key, value) in values.iter().filter(|(_, value)| !value.is_null()) {
            let source = format!("{key} in {file}");
            match find(key) {
                Some(&(.., meaning)) => {
                    self.apply(meaning, &text_of(value).context(source.clone())?, source)?
                }
                None => self.notes.push(format!("{source} has no effect: XMR has no such setting")),
            }
        }
        Ok(())
    }

    fn apply(&mut self, meaning: Meaning, text: &str, source: String) -> Result<()> {
        // XMR's container pastes variables into JSON, so operators have had to quote some of them.
        let text = text.trim().trim_matches('"');
        let number = || {
            let number = text.parse::<f64>().ok().filter(|number| number.is_normal() && *number > 0.0);
            number.with_context(|| format!("{source} is {text:?}; expected a number above 0"))
        };
        match meaning {
            Meaning::Same(name) => self.set(name, if is_off(text) { OFF } else { text }, source),
            Meaning::DisplayPort => self.set(name_of!(display_zmq), format!("*:{text}"), source),
            Meaning::Debug if is_off(text) || text == "0" => self.set(name_of!(log_level), "info", source),
            Meaning::Debug => self.set(name_of!(log_level), "debug", source),
            Meaning::Nothing(reason) => self.notes.push(format!("{source} has no effect: {reason}")),
            Meaning::QueueSize => self.queue_size = Some((number()?, source)),
            Meaning::QueuePoll => self.queue_poll = Some((number()?, source)),
        }
        Ok(())
    }

    fn set(&mut self, name: &'static str, text: impl ToString, source: String) {
        self.settings.push((name, text.to_string(), source));
    }
}
