//! `doctor` tries each thing that the agent depends on. `status` says what the running agent last found.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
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

use crate::config::{Config, relay_addresses};
use crate::content::Directions;
use crate::device::{IN_MEMORY, skew_trouble};
use crate::join::read_invite;
use crate::setup::{NOT_JOINED, OTHER_HARDWARE, Setup};
use crate::state::{self, Part, Store, XiboRegistration};
use beckon_link::error::{Kind, LinkError};

/// What was checked, and what is wrong with it.
type Finding = (String, Option<LinkError>);

fn describe(trouble: Option<&LinkError>) -> Value {
    trouble.map_or_else(
        || json!({"kind": "ok"}),
        |LinkError { kind, reason }| json!({"kind": kind, "reason": reason, "advice": kind.advice()}),
    )
}

fn print(report: &Value, as_json: bool) -> Result<()> {
    let mut out = std::io::stdout().lock();
    if as_json {
        return Ok(writeln!(out, "{report}")?);
    }
    for (key, value) in report.as_object().into_iter().flatten() {
        let text = |value: &Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string().replace("null", "-"), |text| printable(text).to_string())
        };
        let key = if key.contains("://") { key.clone() } else { key.replace('_', " ") };
        match (value.get("kind"), value.get("advice")) {
            (Some(kind), Some(advice)) => writeln!(
                out,
                "{key:24} {}: {}\n{:24} try: {}",
                text(kind).replace('_', " "),
                text(&value["reason"]),
                "",
                text(advice)
            ),
            (kind, _) => writeln!(out, "{key:24} {}", text(kind.unwrap_or(value))),
        }?;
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
    let (identity, membership, is_running) =
        (store.identity()?, store.membership()?, files::is_claimed(folder)?);
    let trouble = |part| store.trouble(part).map(|trouble| is_running.then(|| describe(trouble.as_ref())));
    let (relay, config_trouble) = match configured_relay(config_file) {
        Ok(relay) => (relay, None),
        Err(error) => (None, Some(LinkError::of(&error, Kind::Other))),
    };
    let mut report = json!({
        "running": is_running,
        "link": trouble(Part::Link)?,
        "collection": trouble(Part::Collection)?,
        "name": membership.as_ref().map(|membership| &membership.name),
        "relay": relay.as_ref().or(membership.as_ref().map(|membership| &membership.display_urls)).map(ToString::to_string),
        "cms_key": membership.as_ref().map(|membership| membership.trust.current()),
        "channel": identity.channel(),
        "public_key": identity.opening.sealing_key(),
        "content_version": store.content_version()?,
        "instructions_unfinished": store.unfinished()?,
        "results_unreported": store.unreported()?,
    });
    if let Some(XiboRegistration { name, relay }) =
        store.xibo_registration()?.filter(|_| membership.is_none())
    {
        let identity = store.xibo_identity()?;
        (report["name"], report["relay"]) = (json!(name), json!(relay));
        (report["channel"], report["public_key"]) =
            (json!(identity.channel), json!(identity.opening.sealing_key()));
    }
    if let Some(trouble) = config_trouble {
        report["configuration"] = describe(Some(&trouble));
    }
    print(&report, as_json)
}

fn configured_relay(config_file: Option<&Path>) -> Result<Option<Addresses>> {
    let config = config_file.map(Config::load).transpose()?.unwrap_or_default();
    Ok(config.relay().transpose()?)
}

/// Returns whether all is well.
pub async fn doctor(setup: &Setup<'_>, as_json: bool) -> Result<bool> {
    let (store, config) = (setup.open_store()?, &setup.config);
    let membership = store.membership()?;
    let is_copied = store.is_from_other_hardware(&setup.hardware)?;
    let state = [(is_copied, OTHER_HARDWARE), (!setup.ledger_is_durable()?, IN_MEMORY)]
        .into_iter()
        .find(|(is_so, _)| *is_so);
    let mut findings: Vec<Finding> =
        vec![("state".into(), state.map(|(_, reason)| Kind::Device.because(reason)))];
    if membership.is_none() && config.xibo().is_none() {
        findings.extend(check_joining(setup, &store).await?);
    } else if !is_copied {
        let (director, mut directions) = mpsc::unbounded_channel();
        if let Some(collector) = setup.collector(&store, director)? {
            let trust = store.trust()?;
            let checked = tokio::task::spawn_blocking(move || collector.check(trust.as_ref())).await?;
            findings.push(("content".into(), checked.err().map(|error| LinkError::of(&error, Kind::Other))));
        }
        findings.extend(
            store.trouble(Part::Collection)?.map(|trouble| ("last_collection".into(), Some(trouble))),
        );
        match (membership, directions.try_recv()) {
            (Some(membership), _) => {
                findings.extend(probe(config.relay().unwrap_or(Ok(membership.display_urls)), None).await?)
            }
            (None, Ok(directions)) => {
                findings.extend(probe(directions.relay.clone(), Some(&directions)).await?)
            }
            (None, Err(_)) => {}
        }
    }
    print(
        &findings.iter().map(|(name, trouble)| (name.as_str(), describe(trouble.as_ref()))).collect(),
        as_json,
    )?;
    Ok(findings.iter().all(|(_, trouble)| trouble.is_none()))
}

/// Only joining would show whether the invite is still good, so that is taken from the agent's last try.
async fn check_joining(setup: &Setup<'_>, store: &Store) -> Result<Vec<Finding>> {
    let not_joined = |reason: &str| {
        Kind::NotAuthorised.because(format_args!("{reason} (its state is in {})", setup.state_dir.display()))
    };
    let invite = match setup.config.join.as_ref().map(read_invite) {
        None => return Ok(vec![("fleet".into(), Some(not_joined(NOT_JOINED)))]),
        Some(Err(error)) => {
            return Ok(vec![("fleet".into(), Some(LinkError::of(&error, Kind::NotAuthorised)))]);
        }
        Some(Ok(invite)) => invite,
    };
    let mut findings =
        probe(setup.config.relay().unwrap_or_else(|| relay_addresses(&invite.display_urls)), None).await?;
    findings.push((
        "fleet".into(),
        Some(store.trouble(Part::Link)?.unwrap_or_else(|| not_joined("it joins when the agent is run"))),
    ));
    Ok(findings)
}

/// Tries every address at once. With several, each finding is named for its own.
async fn probe(urls: Result<Addresses, LinkError>, xibo: Option<&Directions>) -> Result<Vec<Finding>> {
    let urls = match urls {
        Ok(urls) => urls,
        Err(trouble) => return Ok(vec![("relay".into(), Some(trouble))]),
    };
    let probed = try_join_all(urls.iter().map(|url| probe_one(url, xibo))).await?;
    let (mut findings, mut clock) = (Vec::new(), None);
    for (url, Probed { trouble, skew }) in urls.iter().zip(probed) {
        let name = if urls.len() > 1 { format!("relay {}", without_secrets(url)) } else { "relay".into() };
        findings.push((name, trouble));
        clock = clock.or(skew);
    }
    findings.extend(clock.map(|trouble| ("clock".into(), trouble)));
    Ok(findings)
}

struct Probed {
    trouble: Option<LinkError>,
    /// Absent if there was no other clock to compare with.
    skew: Option<Option<LinkError>>,
}

/// Connects as a made-up display, since using our own channel would displace the agent that is running.
async fn probe_one(url: &Url, xibo: Option<&Directions>) -> Result<Probed> {
    let (identity, clock) = (SigningKey::generate(&mut rand::rng()), Clock::start());
    let made_up = identity.verifying_key();
    let channel = if xibo.is_some() { made_up.to_string().parse()? } else { Channel::of_agent(&made_up) };
    let (mut link, mut transport) =
        (Link::new(identity, rand::make_rng()), Transport::new(Ok(url.clone().into()), channel));
    if let Some(Directions { key, cms_time, .. }) = xibo {
        transport.relocate(Ok(url.clone().into()), key.clone());
        cms_time.iter().for_each(|&time| link.note_relay_time(time, clock.now()));
    }
    let (trouble, now) = (beckon_link::probe(&mut link, &mut transport, clock).await.err(), clock.now());
    Ok(Probed { trouble, skew: link.relay_time(now).map(|relay| skew_trouble(now.wall, relay)) })
}
