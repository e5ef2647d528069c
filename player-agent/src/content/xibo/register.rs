//! Registering, and learning from the answer where the relay is.

use std::time::Duration;

use anyhow::{Result, bail};
use beckon_agent_config::relay_addresses;
use beckon_link::error::{ErrorKind, LinkError};
use beckon_sys::address::Addresses;

use super::soap::{self, Value, Xmds};
use super::{LinkSettings, XiboCms};
use crate::content::library::Library;

/// Any other type has no profile, and so gets no settings.
const CLIENT_TYPE: &str = "linux";
/// The code tells a CMS from 4.4.2 on whether to seal for ZeroMQ, or to send in the clear for a WebSocket.
const SEALED_CODE: &str = "300";
const UNSEALED_CODE: &str = "400";
const PLAIN_SOCKET: &str =
    "the CMS has a plain WebSocket, which the agent uses if collect.xibo has allow_unsealed = true";
const NOTE: &str = "xibo client code";
const DEFAULT_INTERVAL: Duration = Duration::from_secs(300);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(10);

pub struct Registration {
    pub link_settings: LinkSettings,
    pub interval: Duration,
    pub wants_screenshot: bool,
}

impl XiboCms {
    pub(super) fn register(&self, xmds: &Xmds<'_>, library: &Library) -> Result<Registration> {
        let mut known_code: Option<String> = library.note(NOTE)?;
        let mut code = known_code.clone().unwrap_or_else(|| SEALED_CODE.into());
        // ADDED brings no settings, and `xmrType` follows the code of the registration before.
        for _ in 0..4 {
            let answer = self.call_register(xmds, &code)?;
            let document = soap::parse(&answer)?;
            let root = document.root_element();
            match root.attribute("code") {
                Some("READY") => {}
                Some("ADDED") => continue,
                Some("WAITING") => bail!(
                    ErrorKind::NotAuthorised
                        .because(format_args!("{} is waiting to be authorised in the CMS", self.name))
                ),
                other => bail!("RegisterDisplay: the CMS answered with the code {other:?}"),
            }
            let setting =
                |name| soap::child(root, name).and_then(|node| node.text()).unwrap_or_default().trim();
            let key = setting("xmrCmsKey");
            let offered = self.socket_url(setting("xmrWebSocketAddress")).ok().filter(|_| !key.is_empty());
            let socket = offered.clone().filter(|urls| self.may_trust_unsealed(urls));
            let wanted_code = if socket.is_some() { UNSEALED_CODE } else { SEALED_CODE };
            let is_settled = known_code.as_ref() == Some(&code) && code == wanted_code;
            if !is_settled {
                known_code = Some(code);
                code = wanted_code.into();
                continue;
            }
            library.set_note(NOTE, &code)?;
            let relay = match socket {
                Some(urls) if setting("xmrType") == "ws" => Ok(urls),
                _ => self.sealed_url(setting("xmrNetworkAddress")),
            };
            let has_plain_socket = offered.is_some_and(|urls| urls.iter().all(|url| url.scheme() == "ws"));
            let relay = relay.map_err(|error| match has_plain_socket && !self.allow_unsealed {
                true => error.kind.because(format_args!("{error}; {PLAIN_SOCKET}")),
                false => error,
            });
            let takes_unsealed = relay.as_ref().is_ok_and(|urls| self.may_trust_unsealed(urls));
            return Ok(Registration {
                link_settings: LinkSettings {
                    name: self.name.clone(),
                    relay,
                    key: key.into(),
                    takes_unsealed,
                    cms_time: xmds.time,
                },
                interval: setting("collectInterval").parse().map_or(DEFAULT_INTERVAL, |seconds: u32| {
                    SHORTEST_INTERVAL.max(Duration::from_secs(seconds.into()))
                }),
                wants_screenshot: setting("screenShotRequested") == "1",
            });
        }
        bail!("RegisterDisplay: the CMS keeps changing its answer")
    }

    fn call_register(&self, xmds: &Xmds<'_>, code: &str) -> Result<String> {
        let arguments = [
            ("displayName", Value::Text(self.name.as_str())),
            ("clientType", Value::Text(CLIENT_TYPE)),
            ("clientVersion", Value::Text(concat!("beckon ", env!("CARGO_PKG_VERSION")))),
            ("clientCode", Value::Int(code)),
            ("operatingSystem", Value::Text("Linux")),
            ("macAddress", Value::Text("")),
            ("xmrChannel", Value::Text(self.channel.as_str())),
            ("xmrPubKey", Value::Text(&self.public_key)),
            ("licenceResult", Value::Text("")),
        ];
        xmds.call("RegisterDisplay", &arguments[..if xmds.version >= 7 { 9 } else { 8 }])
    }

    /// With no address of its own, the WebSocket is behind the CMS's web server.
    fn socket_url(&self, setting: &str) -> Result<Addresses, LinkError> {
        let beside_cms = format!("ws{}xmr", self.url.as_str().trim_start_matches("http"));
        self.relay
            .clone()
            .unwrap_or_else(|| relay_addresses(if setting.is_empty() { &beside_cms } else { setting }))
    }

    fn sealed_url(&self, setting: &str) -> Result<Addresses, LinkError> {
        let urls = self.relay.clone().unwrap_or_else(|| relay_addresses(setting))?;
        if urls.iter().all(|url| url.scheme() == "tcp") {
            Ok(urls)
        } else {
            Err(ErrorKind::Address.because("the CMS seals messages for ZeroMQ, which needs a tcp:// address"))
        }
    }

    fn may_trust_unsealed(&self, relay: &Addresses) -> bool {
        relay.iter().all(|url| url.scheme() == "wss" || (url.scheme() == "ws" && self.allow_unsealed))
    }
}
