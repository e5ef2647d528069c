//! Collecting from a Xibo CMS, 3.3 or 4.x, as one of its players would.

mod fetch;
mod register;
mod required;
mod soap;

use std::collections::HashSet;
use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use beckon_host::address::{Addresses, without_secrets};
use beckon_proto::{Channel, Name};
use reqwest::redirect::Policy;
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;
use url::Url;

pub use register::Directions;

use super::library::Library;
use super::update::Update;
use super::{Findings, http, passing, retry_after};
use crate::config::Xibo;
use crate::device::Request;
use crate::state::XiboIdentity;
use crate::trouble::Trouble;
use required::Required;
use soap::{Value, Xmds, escape};

const SCHEDULE: &str = "schedule.xml";
/// The CMS requires only the next two days' files, and next week's are often last week's.
const KEEP_UNREQUIRED: Duration = Duration::from_hours(30 * 24);
/// For what only the CMS can bring about: authorising the display, and fetching a widget's data.
const ASK_AGAIN: Duration = Duration::from_secs(60);

pub struct XiboCms {
    /// Ends in a slash.
    url: Url,
    key: String,
    name: Name,
    allow_unsealed: bool,
    /// The owner's choice, in place of the CMS's.
    relay: Option<Result<Addresses, Trouble>>,
    hardware_key: String,
    channel: Channel,
    public_key: String,
    directions: UnboundedSender<Directions>,
}

impl XiboCms {
    pub fn new(
        config: &Xibo,
        name: Name,
        relay: Option<Result<Addresses, Trouble>>,
        identity: &XiboIdentity,
        directions: UnboundedSender<Directions>,
    ) -> Result<Self> {
        let mut url = config.url.0.clone();
        url.set_path(&format!("{}/", url.path().trim_end_matches("xmds.php").trim_end_matches('/')));
        url.set_query(None);
        Ok(Self {
            url,
            key: config.key.clone(),
            name,
            allow_unsealed: config.allow_unsealed,
            relay,
            hardware_key: identity.hardware_key.clone(),
            channel: identity.channel.clone(),
            public_key: identity.opening.sealing_key().to_pem(),
            directions,
        })
    }

    fn connect(&self) -> Result<Xmds<'_>> {
        Xmds::connect(&self.url, [&self.key, &self.hardware_key]).with_context(|| without_secrets(&self.url))
    }

    pub(super) fn check(&self, library: &Library) -> Result<()> {
        Ok(self.directions.send(self.register(&self.connect()?, library)?.directions)?)
    }

    pub(super) fn submit_screenshot(&self, picture: &[u8]) -> Result<()> {
        self.connect()?
            .call("SubmitScreenShot", &[("screenShot", Value::Base64(&BASE64_STANDARD.encode(picture)))])
            .map(drop)
    }

    /// Takes from `request` what another try must not do again.
    pub(super) fn collect(
        &self,
        library: &Library,
        request: &mut Request,
        findings: &mut Findings,
    ) -> Result<()> {
        let xmds = self.connect()?;
        let registration =
            self.register(&xmds, library).inspect_err(|_| findings.again_in = Some(ASK_AGAIN))?;
        // It ends only when the agent does.
        drop(self.directions.send(registration.directions));
        (findings.again_in, findings.wants_screenshot) =
            (Some(registration.interval), registration.wants_screenshot);
        // Left out, `lastCommandSuccess` would be reset.
        let status = json!({"lastCommandSuccess": request.last_command_succeeded, "availableSpace": library.free_bytes()?});
        xmds.call("NotifyStatus", &[("status", Value::Text(&status.to_string()))])?;
        if std::mem::take(&mut request.purge) {
            Update::begin(library)?.purge(&SCHEDULE.parse()?)?;
        }

        let mut required = Required::parse(&xmds.call("RequiredFiles", &[])?).context("RequiredFiles")?;
        let listed = required.files.len();
        let result = download(&xmds, library, &mut required, request, findings);
        if result.as_ref().is_err_and(|error| retry_after(error).is_some()) {
            return result;
        }
        // After a failure too: the CMS takes a display that says nothing to be as it was.
        required.files.truncate(listed);
        let reported =
            xmds.call("MediaInventory", &[("mediaInventory", Value::Text(&inventory(library, &required)?))]);
        result.and(reported.map(drop))
    }
}

fn download(
    xmds: &Xmds<'_>,
    library: &Library,
    required: &mut Required,
    request: &Request,
    findings: &mut Findings,
) -> Result<()> {
    let schedule = xmds.call("Schedule", &[])?;
    check_schedule(&schedule, required)?;
    let (mut update, mut not_ready) = (Update::begin(library)?, 0);
    for resource in &required.resources {
        not_ready += usize::from(!fetch::resource(xmds, &mut update, resource)?);
    }
    for widget in std::mem::take(&mut required.widgets) {
        let is_stale = widget.id.parse().is_ok_and(|id| request.stale_widgets.contains(&id));
        let (is_ready, data) = fetch::widget(xmds, library, &mut update, &widget, is_stale)?;
        not_ready += usize::from(!is_ready);
        data.iter().try_for_each(|data| required.add_files_of(data))?;
        let again_in = if widget.interval.is_zero() { Duration::MAX } else { widget.interval };
        findings.again_in = findings.again_in.min(Some(again_in));
    }
    let client = http::client(Policy::default())?;
    update.fetch(&required.files, |file, offset| fetch::open(xmds, &client, file, offset))?;
    update.publish(&SCHEDULE.parse()?, schedule.as_bytes(), KEEP_UNREQUIRED, &required.purged)?;
    if not_ready > 0 {
        findings.again_in = findings.again_in.min(Some(ASK_AGAIN));
        findings.remark = Some(format!("the CMS has no data yet for {not_ready} of the widgets"));
    }
    Ok(())
}

/// The two lists come from two calls, and the content may have changed between them.
fn check_schedule(xml: &str, required: &Required) -> Result<()> {
    let layouts = required
        .files
        .iter()
        .filter(|file| file.address.kind == "layout")
        .map(|file| file.address.id.as_str());
    // The default layout 0 is the player's own.
    let layouts: HashSet<_> = layouts.chain(["0"]).collect();
    let names: HashSet<_> = required.files.iter().map(|file| file.name.as_str()).collect();
    let document = soap::parse(xml).context("Schedule")?;
    let unlisted = document.descendants().find_map(|node| match node.tag_name().name() {
        "layout" | "default" | "overlay" => {
            node.attribute("file").filter(|id| !layouts.contains(id)).map(|id| format!("layout {id}"))
        }
        "file" => node
            .text()
            .map(str::trim)
            .filter(|name| !name.is_empty() && !names.contains(name))
            .map(Into::into),
        _ => None,
    });
    unlisted.map_or(Ok(()), |what| {
        Err(passing(format_args!("the schedule names {what}, which is not among the required files")))
    })
}

/// Every entry is listed, since the CMS counts one that is left out as complete.
fn inventory(library: &Library, required: &Required) -> Result<String> {
    let (held, mut xml) = (Update::begin(library)?, String::from("<files>"));
    for file in &required.files {
        let (address, complete) = (&file.address, u8::from(held.token_of(&file.name) == Some(file.token())));
        let [kind, id, file_type] = [&address.kind, &address.id, &address.file_type].map(|text| escape(text));
        write!(xml, r#"<file type="{kind}" id="{id}" fileType="{file_type}" complete="{complete}"/>"#)?;
    }
    for resource in &required.resources {
        let complete = u8::from(held.token_of(&resource.name) == Some(&resource.updated));
        write!(xml, r#"<file type="resource" id="{}" complete="{complete}"/>"#, escape(&resource.id))?;
    }
    Ok(xml + "</files>")
}
