//! XMDS, the SOAP service through which a Xibo CMS serves its players.

use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use beckon_link::error::ErrorKind;
use beckon_proto::Timestamp;
use beckon_proto::text::clip;
use reqwest::StatusCode;
use reqwest::blocking::{Client, Response};
use reqwest::header::{CONTENT_TYPE, LOCATION};
use reqwest::redirect::Policy;
use roxmltree::{Document, Node};
use url::Url;

use crate::content::failure::{mark_transient, transient};
use crate::content::{answer, http};

/// The first that has XMR, and the last that we know.
const VERSIONS: std::ops::RangeInclusive<u32> = 5..=7;
const MAX_REPLY_BYTES: u64 = 64 << 20;

pub enum Value<'a> {
    Text(&'a str),
    Int(&'a str),
    Double(u64),
    Base64(&'a str),
}

pub struct Xmds<'a> {
    client: Client,
    url: Url,
    pub version: u32,
    /// The CMS's clock, when the conversation began.
    pub time: Option<Timestamp>,
    /// The CMS's key and the display's, which begin every call.
    keys: [&'a str; 2],
}

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn parse(xml: &str) -> Result<Document<'_>> {
    Document::parse(xml.trim_start_matches(['\u{feff}', ' ', '\r', '\n']))
        .map_err(|_| transient(format_args!("in place of XML, it sent {}", answer::describe(xml.as_bytes()))))
}

/// The letter case of a name depends on the kind of player.
pub fn child<'a, 'x>(parent: Node<'a, 'x>, name: &str) -> Option<Node<'a, 'x>> {
    parent.children().find(|node| node.tag_name().name().eq_ignore_ascii_case(name))
}

/// A routine fault: the CMS has yet to fetch a widget's data.
pub fn is_not_ready(error: &anyhow::Error) -> bool {
    error.root_cause().to_string().contains("Cache not ready")
}

/// Following a redirect would turn a POST into a GET.
fn check_not_moved(response: &Response) -> Result<()> {
    match http::header(response, LOCATION).filter(|_| response.status().is_redirection()) {
        Some(location) => bail!(
            "it has moved to {}; correct collect.xibo.url",
            location.split("/xmds.php").next().unwrap_or_default()
        ),
        None => Ok(()),
    }
}

impl<'a> Xmds<'a> {
    /// Asks the CMS which version it speaks. `cms` ends in a slash.
    pub fn connect(cms: &Url, keys: [&'a str; 2]) -> Result<Self> {
        let client = http::client(Policy::none())?;
        let response = http::send(client.get(cms.join("xmds.php?what")?))?;
        check_not_moved(&response)?;
        if !response.status().is_success() {
            return Err(http::refusal(&response));
        }
        let time = http::server_time(&response);
        let bytes = http::read_all(response, MAX_REPLY_BYTES)?;
        let highest = str::from_utf8(&bytes).ok().and_then(|text| text.trim().parse::<u32>().ok());
        let not_xibo =
            || format!("it does not answer as a Xibo CMS does, and sent {}", answer::describe(&bytes));
        let version = highest.with_context(not_xibo)?.min(*VERSIONS.end());
        ensure!(VERSIONS.contains(&version), "it speaks XMDS {version}, which is too old");
        Ok(Self { client, url: cms.join(&format!("xmds.php?v={version}"))?, version, time, keys })
    }

    /// The CMS goes by both the names and the order of the arguments.
    pub fn call(&self, operation: &str, arguments: &[(&str, Value<'_>)]) -> Result<String> {
        let keys = [("serverKey", Value::Text(self.keys[0])), ("hardwareKey", Value::Text(self.keys[1]))];
        let mut xml = format!(
            r#"<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/" xmlns:x="urn:xmds" xmlns:xsi="{SCHEMA}-instance" xmlns:xsd="{SCHEMA}"><e:Body e:encodingStyle="http://schemas.xmlsoap.org/soap/encoding/"><x:{operation}>"#,
            SCHEMA = "http://www.w3.org/2001/XMLSchema"
        );
        for (name, value) in keys.iter().chain(arguments) {
            let (kind, text) = match *value {
                Value::Text(text) => ("string", escape(text)),
                Value::Int(text) => ("int", escape(text)),
                Value::Double(number) => ("double", number.to_string()),
                Value::Base64(text) => ("base64Binary", text.into()),
            };
            write!(xml, r#"<{name} xsi:type="xsd:{kind}">{text}</{name}>"#)?;
        }
        write!(xml, "</x:{operation}></e:Body></e:Envelope>")?;
        let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "text/xml; charset=utf-8");
        let request = request.header("soapaction", format!("\"urn:xmds#{operation}\"")).body(xml);
        http::send(request).and_then(read_reply).with_context(|| operation.to_owned())
    }
}

fn read_reply(response: Response) -> Result<String> {
    check_not_moved(&response)?;
    let status = response.status();
    let refusal = http::refusal(&response);
    // A fault comes as a 500.
    if !status.is_success() && status != StatusCode::INTERNAL_SERVER_ERROR {
        return Err(refusal);
    }
    let bytes = http::read_all(response, MAX_REPLY_BYTES)?;
    let xml = String::from_utf8_lossy(&bytes);
    let document = parse(&xml).map_err(|error| if status.is_success() { error } else { refusal })?;
    let reply = child(document.root_element(), "Body").and_then(|body| body.first_element_child());
    let reply = reply
        .ok_or_else(|| transient(format_args!("in place of SOAP, it sent {}", answer::describe(&bytes))))?;
    let text = |node: Option<Node<'_, '_>>| node.and_then(|node| node.text()).unwrap_or_default().to_owned();
    if reply.tag_name().name() != "Fault" {
        return Ok(text(reply.first_element_child()));
    }
    let fault = clip(text(child(reply, "faultstring")), 200);
    let says = |kind: ErrorKind| kind.because(format_args!("the CMS says: {fault}"));
    let lasting = [
        ("Server key", ErrorKind::BadKey),
        ("Hardware Key", ErrorKind::BadKey),
        ("not authorised", ErrorKind::NotAuthorised),
        ("Bandwidth Limit", ErrorKind::Other),
    ];
    Err(match lasting.into_iter().find(|(sign, _)| fault.contains(sign)) {
        Some((_, kind)) => says(kind).into(),
        None => mark_transient(says(ErrorKind::Other)),
    })
}
