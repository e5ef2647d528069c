//! Collecting from a Xibo CMS, 3.3 or 4.x, as one of its players would.

mod fetch;
mod link_settings;
mod register;
mod required;
mod schedule;
mod soap;

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use beckon_agent_config::Xibo;
use beckon_link::error::LinkError;
use beckon_proto::manifest::FileName;
use beckon_proto::{Channel, Name};
use beckon_sys::address::{Addresses, without_secrets};
use beckon_sys::wall_clock;
use reqwest::redirect::Policy;
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;
use url::Url;

pub use link_settings::LinkSettings;

use super::failure::{Transient, is_of_one_item, retry_after};
use super::http;
use super::library::Library;
use super::report::CollectReport;
use super::update::Update;
use crate::device::CollectRequest;
use crate::state::XiboIdentity;
use required::{Required, SCHEDULE};
use soap::{Value, Xmds, escape};

/// The name of the library's note of what the CMS was last told is missing.
const TOLD: &str = "xibo shortfalls";
const MAX_LOGGED: usize = 100;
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
    relay: Option<Result<Addresses, LinkError>>,
    hardware_key: String,
    channel: Channel,
    public_key: String,
    link_settings: UnboundedSender<LinkSettings>,
}

impl XiboCms {
    pub fn new(
        config: &Xibo,
        name: Name,
        relay: Option<Result<Addresses, LinkError>>,
        identity: &XiboIdentity,
        link_settings: UnboundedSender<LinkSettings>,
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
            link_settings,
        })
    }

    fn connect(&self) -> Result<Xmds<'_>> {
        Xmds::connect(&self.url, [&self.key, &self.hardware_key]).with_context(|| without_secrets(&self.url))
    }

    pub(super) fn check(&self, library: &Library) -> Result<()> {
        let registration = self.register(&self.connect()?, library)?;
        Ok(self.link_settings.send(registration.link_settings)?)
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
        request: &mut CollectRequest,
        report: &mut CollectReport,
    ) -> Result<()> {
        let xmds = self.connect()?;
        let registration =
            self.register(&xmds, library).inspect_err(|_| report.again_in = Some(ASK_AGAIN))?;
        // It ends only when the agent does.
        drop(self.link_settings.send(registration.link_settings));
        report.again_in = Some(registration.interval);
        report.wants_screenshot = registration.wants_screenshot;
        // Left out, `lastCommandSuccess` would be reset.
        let status = json!({"lastCommandSuccess": request.last_command_succeeded, "availableSpace": library.free_bytes()?});
        xmds.call("NotifyStatus", &[("status", Value::Text(&status.to_string()))])?;
        if std::mem::take(&mut request.purge) {
            Update::begin(library)?.purge(&SCHEDULE.parse()?)?;
        }

        let mut required = Required::parse(&xmds.call("RequiredFiles", &[])?).context("RequiredFiles")?;
        let listed = required.files.len();
        let result = self.download(&xmds, library, &mut required, request, report);
        if result.as_ref().is_err_and(|error| retry_after(error).is_some()) {
            return result.map(drop);
        }
        // After a failure too: the CMS takes a display that says nothing to be as it was.
        required.files.truncate(listed);
        let reported =
            xmds.call("MediaInventory", &[("mediaInventory", Value::Text(&inventory(library, &required)?))]);
        let shortfalls = result?;
        reported?;
        report.remark =
            (!shortfalls.is_empty()).then(|| format!("all but this is in place: {}", shortfalls.join("; ")));
        // The result says the same, so a CMS that takes no logs fails nothing.
        drop(log_shortfalls(&xmds, library, &shortfalls));
        Ok(())
    }

    /// Publishes all that is whole, and returns what is not.
    fn download(
        &self,
        xmds: &Xmds<'_>,
        library: &Library,
        required: &mut Required,
        request: &mut CollectRequest,
        report: &mut CollectReport,
    ) -> Result<Vec<String>> {
        let xml = xmds.call("Schedule", &[])?;
        let index = SCHEDULE.parse()?;
        let mut update = Update::begin(library)?;
        update.keep(&index);
        let (not_ready, mut errors) = fetch_widgets(xmds, &mut update, required, request)?;
        let client = http::client(Policy::default())?;
        let open = |file, offset| fetch::open(xmds, &client, file, offset);
        errors.extend(update.fetch(&required.files, open, is_of_one_item)?);
        // Only an item that fails twice is done without.
        if let Some(first) = errors.iter().position(|error| error.is::<Transient>())
            && !request.is_second_try
        {
            request.is_second_try = true;
            return Err(errors.swap_remove(first));
        }
        if !errors.is_empty() {
            // If the whole CMS has gone down, the schedule that is playing is the better one.
            self.connect()?;
        }
        let mut held = update.names_to_hold();
        held.retain(|name| !required.purged.contains(name) || update.is_wanted(name));
        let playing = String::from_utf8(update.content_of(&index)?.unwrap_or_default()).unwrap_or_default();
        let playable = schedule::playable(&xml, &playing, required, &held)?;
        for name in &playable.files {
            update.keep(name);
        }
        update.publish(&index, playable.xml.as_bytes(), KEEP_UNREQUIRED, &required.purged)?;

        let intervals =
            required.widgets.iter().map(|widget| widget.interval).filter(|interval| !interval.is_zero());
        report.again_in = intervals.chain(report.again_in).chain((not_ready > 0).then_some(ASK_AGAIN)).min();
        let mut shortfalls: Vec<_> =
            required.flaws.iter().chain(&errors).map(|error| format!("{error:#}")).collect();
        shortfalls.sort_unstable();
        for what in &playable.left_out {
            shortfalls.push(format!("{what} is scheduled, and the CMS has not given all of it"));
        }
        if not_ready > 0 {
            shortfalls.push(format!("the CMS has no data yet for {not_ready} of the widgets"));
        }
        Ok(shortfalls)
    }
}

/// Fetches their HTML and their data. Returns how many the CMS is not ready with, and the errors of single ones.
fn fetch_widgets(
    xmds: &Xmds<'_>,
    update: &mut Update<'_>,
    required: &mut Required,
    request: &CollectRequest,
) -> Result<(usize, Vec<anyhow::Error>)> {
    let mut not_ready = 0;
    let mut errors = Vec::new();
    let mut note = |name: &FileName, fetched: Result<bool>| {
        match fetched.with_context(|| format!("cannot fetch {name}")) {
            Ok(is_ready) => not_ready += usize::from(!is_ready),
            Err(error) if is_of_one_item(&error) => errors.push(error),
            Err(error) => return Err(error),
        }
        Ok(())
    };
    for resource in &required.resources {
        note(&resource.name, fetch::resource(xmds, update, resource))?;
    }
    for widget in required.widgets.clone() {
        let is_named = widget.id.parse().is_ok_and(|id| request.stale_widgets.contains(&id));
        let fetched = fetch::widget(xmds, update, &widget, is_named || request.refreshes_widgets);
        // Whichever copy the library will hold brings its media with it.
        let added = update.content_of(&widget.name)?.map_or(Ok(()), |data| required.add_files_of(&data));
        note(&widget.name, fetched.and_then(|is_ready| added.map(|()| is_ready)))?;
    }
    Ok((not_ready, errors))
}

/// Puts in the CMS's log for this display each that it has not been told of.
fn log_shortfalls(xmds: &Xmds<'_>, library: &Library, shortfalls: &[String]) -> Result<()> {
    let shortfalls = &shortfalls[..shortfalls.len().min(MAX_LOGGED)];
    let told: Vec<String> = library.note(TOLD)?.unwrap_or_default();
    let time = jiff::Timestamp::from_millisecond(xmds.time.unwrap_or_else(wall_clock).0)?;
    let date = time.strftime("%Y-%m-%d %H:%M:%S");
    let mut entries = String::new();
    for message in shortfalls.iter().filter(|shortfall| !told.contains(shortfall)).map(|text| escape(text)) {
        write!(
            entries,
            r#"<log date="{date}" category="error"><method>collect</method><message>{message}</message></log>"#
        )?;
    }
    if !entries.is_empty() {
        xmds.call("SubmitLog", &[("logXml", Value::Text(&format!("<logs>{entries}</logs>")))])?;
    }
    library.set_note(TOLD, &shortfalls)
}

/// Every entry is listed, since the CMS counts one that is left out as complete.
fn inventory(library: &Library, required: &Required) -> Result<String> {
    let held = Update::begin(library)?;
    let mut xml = String::from("<files>");
    for file in &required.files {
        let address = &file.address;
        let complete = u8::from(held.token_of(&file.name) == Some(file.token()));
        let [kind, id, file_type] = [&address.kind, &address.id, &address.file_type].map(|text| escape(text));
        write!(xml, r#"<file type="{kind}" id="{id}" fileType="{file_type}" complete="{complete}"/>"#)?;
    }
    for resource in &required.resources {
        let complete = u8::from(held.token_of(&resource.name) == Some(&resource.updated));
        write!(xml, r#"<file type="resource" id="{}" complete="{complete}"/>"#, escape(&resource.id))?;
    }
    Ok(xml + "</files>")
}
