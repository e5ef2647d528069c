//! `doctor` tries each thing that the agent depends on. `status` says what the running agent last found.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use beckon_agent_config::relay_addresses;
use beckon_link::error::{ErrorKind, LinkError};
use beckon_link::{self, Link, Transport};
use beckon_proto::Channel;
use beckon_proto::keys::SigningKey;
use beckon_proto::text::printable;
use beckon_sys::address::{Addresses, without_secrets};
use beckon_sys::{Clock, files};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use url::Url;

use crate::content::LinkSettings;
use crate::device::{IN_MEMORY, skew_error};
use crate::join::read_invite;
use crate::setup::{NOT_JOINED, OTHER_HARDWARE, Setup};
use crate::state::{self, Component, Membership, Store, XiboRegistration};

/// What was checked, and what is wrong with it.
struct Finding {
    name: String,
    error: Option<LinkError>,
}

impl Finding {
    fn new(name: impl Into<String>, error: Option<LinkError>) -> Self {
        Self { name: name.into(), error }
    }
}

fn describe(error: Option<&LinkError>) -> Value {
    match error {
        Some(LinkError { kind, reason }) => json!({"kind": kind, "reason": reason, "advice": kind.advice()}),
        None => json!({"kind": "ok"}),
    }
}

fn as_text(value: &Value) -> String {
    match value.as_str() {
        Some(text) => printable(text).to_string(),
        None => value.to_string().replace("null", "-"),
    }
}

fn print(report: &Value, as_json: bool) -> Result<()> {
    let mut out = std::io::stdout().lock();
    if as_json {
        return Ok(writeln!(out, "{report}")?);
    }
    for (key, value) in report.as_object().into_iter().flatten() {
        let key = if key.contains("://") { key.clone() } else { key.replace('_', " ") };
        if key == "slots" {
            for (slot, held) in value.as_object().into_iter().flatten() {
                let reason = held["reason"].as_str().map(|reason| format!(": {}", printable(reason)));
                let (holds, state) = (as_text(&held["holds"]), as_text(&held["state"]));
                writeln!(
                    out,
                    "{:24} {holds} ({state}{})",
                    format!("slot {slot}"),
                    reason.unwrap_or_default()
                )?;
            }
        } else if let Some(advice) = value.get("advice") {
            let kind = as_text(&value["kind"]).replace('_', " ");
            writeln!(out, "{key:24} {kind}: {}", as_text(&value["reason"]))?;
            writeln!(out, "{:24} try: {}", "", as_text(advice))?;
        } else {
            writeln!(out, "{key:24} {}", as_text(value.get("kind").unwrap_or(value)))?;
        }
    }
    Ok(())
}

/// A bad configuration is reported along with the rest, since the running agent may have read a good one.
pub fn status(folder: &Path, config_file: Option<&Path>, as_json: bool) -> Result<()> {
    ensure!(
        state::path_in(folder).exists(),
        "{} holds no agent; run `beckon-agent join TOKEN` first",
        folder.display()
    );
    let store = Store::open(folder)?;
    let identity = store.identity()?;
    let membership = store.membership()?;
    let is_running = files::is_claimed(folder)?;
    let health = |component| -> Result<Option<Value>> {
        let error = store.last_error(component)?;
        Ok(is_running.then(|| describe(error.as_ref())))
    };
    let (relay, config_error) = match configured_relay(folder, config_file) {
        Ok(relay) => (relay, None),
        Err(error) => (None, Some(LinkError::of(&error, ErrorKind::Other))),
    };
    let mut report = json!({
        "running": is_running,
        "link": health(Component::Link)?,
        "collection": health(Component::Collection)?,
        "name": membership.as_ref().map(|membership| &membership.name),
        "relay": relay.as_ref().or(membership.as_ref().map(|membership| &membership.display_urls)).map(ToString::to_string),
        "cms_key": membership.as_ref().map(|membership| membership.trust.current()),
        "channel": identity.channel(),
        "public_key": identity.opening.sealing_key(),
        "content_version": store.content_version()?,
        "instructions_unfinished": store.unfinished()?,
        "results_unreported": store.unreported()?,
    });
    for stored in store.slots()? {
        let holds = stored.standing.value.to_string();
        report["slots"][stored.standing.slot.as_str()] =
            json!({"holds": holds, "state": stored.state, "reason": stored.reason});
    }
    if let Some(XiboRegistration { name, relay }) = store.xibo_registration()?
        && membership.is_none()
    {
        let identity = store.xibo_identity()?;
        report["name"] = json!(name);
        report["relay"] = json!(relay);
        report["channel"] = json!(identity.channel);
        report["public_key"] = json!(identity.opening.sealing_key());
    }
    if let Some(error) = config_error {
        report["configuration"] = describe(Some(&error));
    }
    print(&report, as_json)
}

fn configured_relay(folder: &Path, config_file: Option<&Path>) -> Result<Option<Addresses>> {
    let setup = Setup::new(folder, config_file)?.with_stored_overlay()?;
    Ok(setup.config.relay().transpose()?)
}

/// Returns whether all is well.
pub async fn doctor(setup: &Setup<'_>, as_json: bool) -> Result<bool> {
    let store = setup.open_store()?;
    let membership = store.membership()?;
    let is_copied = store.is_from_other_hardware(&setup.hardware)?;
    let is_durable = setup.ledger_is_durable()?;
    let state_error = if is_copied {
        Some(ErrorKind::Device.because(OTHER_HARDWARE))
    } else if !is_durable {
        Some(ErrorKind::Device.because(IN_MEMORY))
    } else {
        None
    };
    let mut findings = vec![Finding::new("state", state_error)];
    if membership.is_none() && setup.config.xibo().is_none() {
        findings.extend(check_joining(setup, &store).await?);
    } else if !is_copied {
        findings.extend(check_content_and_relay(setup, &store, membership).await?);
    }
    let report = findings.iter().map(|finding| (finding.name.as_str(), describe(finding.error.as_ref())));
    print(&report.collect(), as_json)?;
    Ok(findings.iter().all(|finding| finding.error.is_none()))
}

/// The content comes first, since it is a Xibo CMS that says where its relay is.
async fn check_content_and_relay(
    setup: &Setup<'_>,
    store: &Store,
    membership: Option<Membership>,
) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let (settings_sender, mut settings_receiver) = mpsc::unbounded_channel();
    if let Some(collector) = setup.collector(store, settings_sender)? {
        let trust = store.trust()?;
        let checked = tokio::task::spawn_blocking(move || collector.check(trust.as_ref())).await?;
        let error = checked.err().map(|error| LinkError::of(&error, ErrorKind::Other));
        findings.push(Finding::new("content", error));
    }
    if let Some(error) = store.last_error(Component::Collection)? {
        findings.push(Finding::new("last_collection", Some(error)));
    }
    if let Some(membership) = membership {
        let urls = setup.config.relay().unwrap_or(Ok(membership.display_urls));
        findings.extend(probe(urls, None).await?);
    } else if let Ok(settings) = settings_receiver.try_recv() {
        findings.extend(probe(settings.relay.clone(), Some(&settings)).await?);
    }
    Ok(findings)
}

/// Only joining would show whether the invite is still good, so that is taken from the agent's last try.
async fn check_joining(setup: &Setup<'_>, store: &Store) -> Result<Vec<Finding>> {
    let not_joined = |reason: &str| {
        ErrorKind::NotAuthorised
            .because(format_args!("{reason} (its state is in {})", setup.state_dir.display()))
    };
    let fleet = |error| Finding::new("fleet", Some(error));
    let invite = match setup.config.join.as_ref().map(read_invite) {
        None => return Ok(vec![fleet(not_joined(NOT_JOINED))]),
        Some(Err(error)) => return Ok(vec![fleet(LinkError::of(&error, ErrorKind::NotAuthorised))]),
        Some(Ok(invite)) => invite,
    };
    let urls = setup.config.relay().unwrap_or_else(|| relay_addresses(&invite.display_urls));
    let mut findings = probe(urls, None).await?;
    let last_error = store.last_error(Component::Link)?;
    findings.push(fleet(last_error.unwrap_or_else(|| not_joined("it joins when the agent is run"))));
    Ok(findings)
}

/// Tries every address at once. With several, each finding is named for its own.
async fn probe(urls: Result<Addresses, LinkError>, xibo: Option<&LinkSettings>) -> Result<Vec<Finding>> {
    let urls = match urls {
        Ok(urls) => urls,
        Err(error) => return Ok(vec![Finding::new("relay", Some(error))]),
    };
    let results = try_join_all(urls.iter().map(|url| probe_one(url, xibo))).await?;
    let mut findings = Vec::new();
    let mut clock = None;
    for (url, probed) in urls.iter().zip(results) {
        let name = if urls.len() > 1 { format!("relay {}", without_secrets(url)) } else { "relay".into() };
        findings.push(Finding::new(name, probed.error));
        clock = clock.or(probed.clock);
    }
    findings.extend(clock);
    Ok(findings)
}

struct Probed {
    error: Option<LinkError>,
    /// Absent if there was no other clock to compare with.
    clock: Option<Finding>,
}

/// Connects as a made-up display, since using our own channel would displace the agent that is running.
async fn probe_one(url: &Url, xibo: Option<&LinkSettings>) -> Result<Probed> {
    let identity = SigningKey::generate(&mut rand::rng());
    let clock = Clock::start();
    let made_up = identity.verifying_key();
    let channel = if xibo.is_some() { made_up.to_string().parse()? } else { Channel::of_agent(&made_up) };
    let mut link = Link::new(identity, rand::make_rng());
    let mut transport = Transport::new(Ok(url.clone().into()), channel);
    if let Some(settings) = xibo {
        transport.relocate(Ok(url.clone().into()), settings.key.clone());
        if let Some(time) = settings.cms_time {
            link.note_relay_time(time, clock.now());
        }
    }
    let error = beckon_link::probe(&mut link, &mut transport, clock).await.err();
    let now = clock.now();
    let clock = link.relay_time(now).map(|relay| Finding::new("clock", skew_error(now.wall, relay)));
    Ok(Probed { error, clock })
}
