//! Tries each step from this home to a display port, and back.

mod clocks;
mod finding;
mod probe;

use std::sync::Arc;

use anyhow::Result;
use beckon_proto::Channel;
use beckon_proto::api::Presence;
use beckon_sys::address::{Addresses, is_loopback, without_secrets};
use serde::Serialize;
use url::Url;

pub use finding::{Finding, Severity};

use super::config::HomeConfig;
use super::home::Home;
use super::observer::Observer;
use super::text::count;
use super::{locks, sync};
use crate::client::{RelayClient, RelayError};
use probe::Probe;

const NEWER_KEY: &str = "see \"A key that was replaced since\" under \"Backup and restore\" in the manual";

#[derive(Serialize)]
pub struct Step {
    #[serde(rename = "step")]
    pub name: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Serialize)]
pub struct Diagnosis {
    /// Whether no step found an error.
    pub ok: bool,
    pub steps: Vec<Step>,
}

struct StepLog<'a> {
    steps: Vec<Step>,
    on_step: &'a mut dyn FnMut(&Step) -> Result<()>,
}

impl StepLog<'_> {
    fn add(&mut self, name: &'static str, address: Option<&Url>, finding: Finding) -> Result<()> {
        let step = Step { name, address: address.map(without_secrets), finding };
        (self.on_step)(&step)?;
        self.steps.push(step);
        Ok(())
    }
}

/// `on_step` gets each step as it ends, since the next may be a long wait. With no `display_urls`, the
/// fleet's own are tried.
pub fn diagnose(
    config: &HomeConfig,
    observer: Arc<dyn Observer>,
    display_urls: Option<Addresses>,
    mut on_step: impl FnMut(&Step) -> Result<()>,
) -> Result<Diagnosis> {
    let mut log = StepLog { steps: Vec::new(), on_step: &mut on_step };
    match open_undamaged(config, observer) {
        Ok(mut home) => {
            let detail = format!("{} holds a fleet, and is undamaged", config.folder.display());
            log.add("home", None, Finding::ok(detail))?;
            let display_urls = display_urls.unwrap_or_else(|| home.cms.display_urls.clone());
            examine(&mut home, &display_urls, &mut log)?;
        }
        Err(error) => {
            let advice = "check --home and who owns it; `beckon restore FILE` brings back a backup";
            log.add("home", None, Finding::error(config.explain(error), advice))?;
        }
    }
    let ok = log.steps.iter().all(|step| step.finding.severity != Severity::Error);
    Ok(Diagnosis { ok, steps: log.steps })
}

fn open_undamaged(config: &HomeConfig, observer: Arc<dyn Observer>) -> Result<Home> {
    let home = Home::open(config, observer)?;
    home.registry.check_pages()?;
    Ok(home)
}

fn examine(home: &mut Home, display_urls: &Addresses, log: &mut StepLog<'_>) -> Result<()> {
    let mut working = try_relays(home, log)?;
    if let Some(relay) = working.first() {
        home.relay.prefer(&without_secrets(relay.url()));
        examine_agents(home, log)?;
    }
    let spooled = home.registry.spool_length()?;
    if spooled > 0 {
        let detail = format!("it holds {}", count(spooled, "send"));
        log.add("spool", None, Finding::note(detail, "`beckon flush`, once a relay works"))?;
    }
    // Two probes at once would displace each other.
    let _lock = locks::doctor(home)?;
    for url in display_urls.iter() {
        try_display_port(home, url, &mut working, log)?;
    }
    Ok(())
}

/// Returns a client for each address that works.
fn try_relays(home: &Home, log: &mut StepLog<'_>) -> Result<Vec<RelayClient>> {
    let mut working = Vec::new();
    for mut relay in home.config.relay_client(&home.cms)?.split() {
        // It is a write, so it shows too that the relay can store.
        match Probe::hide(&home.cms, &mut relay) {
            Ok(()) => {
                log.add("relay", Some(relay.url()), Finding::ok("a Beckon relay, and it lets this home in"))?;
                working.push(relay);
            }
            Err(error) => log.add("relay", Some(relay.url()), error.into())?,
        }
    }
    Ok(working)
}

fn examine_agents(home: &mut Home, log: &mut StepLog<'_>) -> Result<()> {
    let agents = match agents_seen(home) {
        Ok(agents) => agents,
        Err(error) => {
            let finding = match error.downcast::<RelayError>() {
                Ok(relay_error) => relay_error.into(),
                Err(other) => Finding::error(other, NEWER_KEY),
            };
            return log.add("key", None, finding);
        }
    };
    log.add("key", None, check_key(home, &agents))?;
    if let Some(finding) = clocks::of_agents(&agents) {
        log.add("clock", None, finding)?;
    }
    Ok(())
}

fn agents_seen(home: &mut Home) -> Result<Vec<Presence>> {
    sync::pull(home)?;
    sync::enrol_new_agents(home)?;
    let channels = home.registry.all_displays()?.into_iter().map(|display| display.channel);
    let agents: Vec<_> = channels.filter(Channel::is_agent).collect();
    Ok(home.relay.presence(&agents)?.into_iter().flatten().collect())
}

/// An agent tells its relay which key it believes, so this works even if the relay has lost the succession.
fn check_key(home: &Home, agents: &[Presence]) -> Finding {
    let trust = home.cms.trust();
    let believed = agents.iter().filter_map(|seen| seen.agent.as_ref()?.cms_key);
    let strays = believed.filter(|&key| !trust.has_known(key)).count();
    if strays == 0 {
        return Finding::ok("no sign that the CMS's key has been replaced elsewhere");
    }
    let detail = format!("this home lacks the CMS key that is believed by {}", count(strays, "agent"));
    Finding::error(detail, NEWER_KEY)
}

fn try_display_port(home: &Home, url: &Url, relays: &mut [RelayClient], log: &mut StepLog<'_>) -> Result<()> {
    if is_loopback(url) {
        let advice =
            "before inviting other devices, `beckon init --display-url` with an address that they can reach";
        log.add("address", Some(url), Finding::note("only this machine can use it", advice))?;
    }
    let mut probe = Probe::new(&home.cms, url, home.config.deadline)?;
    if let Err(failure) = probe.connect() {
        return log.add("display", Some(url), failure);
    }
    log.add("display", Some(url), Finding::ok("connected as an agent"))?;
    let round_trip = match relays.split_first_mut() {
        Some((first, others)) => probe.round_trip(&home.cms, first, others).unwrap_or_else(|failure| failure),
        None => Finding::error("not tried, since no relay address works", "see the relay's lines above"),
    };
    log.add("round_trip", Some(url), round_trip)?;
    if let Some(ahead_ms) = probe.relay_ahead_ms() {
        log.add("clock", Some(url), clocks::of_relay(ahead_ms))?;
    }
    Ok(())
}
