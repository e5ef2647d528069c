//! `doctor`: tries each step from this home to a display port, and back.

mod clocks;
mod probe;
mod report;

use anyhow::Result;
use beckon_proto::Channel;
use beckon_proto::api::{Presence, RefusalKind};
use beckon_sys::address::{Addresses, is_loopback, without_secrets};

use crate::Exit;
use crate::arguments::Global;
use crate::client::{RelayClient, RelayError};
use crate::home::Home;
use crate::print::count;
use crate::registry::Registry;
use probe::Probe;
use report::{Finding, Report};

const NEWER_KEY: &str = "see \"A key that was replaced since\" under \"Backup and restore\" in the manual";

pub fn run(global: &Global, display_urls: Option<Addresses>) -> Result<Exit> {
    let mut report = Report::new(global.json);
    match Home::open(global).and_then(|home| home.registry.check_pages().map(|()| home)) {
        Ok(mut home) => {
            let detail = format!("{} holds a fleet, and is undamaged", global.home.display());
            report.add("home", None, Finding::ok(detail))?;
            let display_urls = display_urls.unwrap_or_else(|| home.cms.display_urls.clone());
            examine(&mut home, global, &display_urls, &mut report)?;
        }
        Err(error) => {
            let advice = "check --home and who owns it; `beckon restore FILE` brings back a backup";
            report.add("home", None, Finding::trouble(Registry::explain(error, &global.home), advice))?;
        }
    }
    report.finish()
}

fn examine(home: &mut Home, global: &Global, display_urls: &Addresses, report: &mut Report) -> Result<()> {
    let mut working = Vec::new();
    for mut relay in global.relay_of(&home.cms)?.split() {
        let address = without_secrets(relay.url());
        // It is a write, so it shows too that the relay can store.
        match Probe::hide(&home.cms, &mut relay) {
            Ok(()) => {
                report.add(
                    "relay",
                    Some(&address),
                    Finding::ok("a Beckon relay, and it lets this home in"),
                )?;
                working.push(relay);
            }
            Err(error) => report.add("relay", Some(&address), relay_trouble(&error))?,
        }
    }
    if let Some(relay) = working.first() {
        home.relay.prefer(&without_secrets(relay.url()));
        match agents_seen(home) {
            Ok(agents) => {
                report.add("key", None, check_key(home, &agents))?;
                clocks::of_agents(&agents).map(|finding| report.add("clock", None, finding)).transpose()?;
            }
            Err(error) => {
                let relay_error = error.downcast_ref().map(relay_trouble);
                report.add("key", None, relay_error.unwrap_or_else(|| Finding::trouble(error, NEWER_KEY)))?;
            }
        }
    }
    if let spooled @ 1.. = home.registry.spooled_sends()?.len() {
        let detail = format!("it holds {}", count(spooled, "send"));
        report.add("spool", None, Finding::note(detail, "`beckon flush`, once a relay works"))?;
    }
    // Two probes at once would displace each other.
    let _lock = home.lock("doctor")?;
    for url in display_urls.iter() {
        let address = without_secrets(url);
        if is_loopback(url) {
            let advice = "before inviting other devices, `beckon init --display-url` with an address that they can reach";
            report.add("address", Some(&address), Finding::note("only this machine can use it", advice))?;
        }
        let mut probe = Probe::new(&home.cms, url, global.deadline)?;
        match probe.connect() {
            Ok(()) => report.add("display", Some(&address), Finding::ok("connected as an agent"))?,
            Err(trouble) => {
                report.add("display", Some(&address), trouble)?;
                continue;
            }
        }
        report.add("round_trip", Some(&address), round_trip(home, &mut probe, &mut working))?;
        if let Some(ahead_ms) = probe.relay_ahead_ms() {
            report.add("clock", Some(&address), clocks::of_relay(ahead_ms))?;
        }
    }
    Ok(())
}

fn round_trip(home: &Home, probe: &mut Probe, working: &mut [RelayClient]) -> Finding {
    let Some((first, others)) = working.split_first_mut() else {
        return Finding::trouble("not tried, since no relay address works", "see the relay's lines above");
    };
    probe.round_trip(&home.cms, first, others).unwrap_or_else(|trouble| trouble)
}

fn agents_seen(home: &mut Home) -> Result<Vec<Presence>> {
    home.pull().and_then(|()| home.pick_up_newcomers())?;
    let channels = home.registry.select(&[], &[])?.into_iter().map(|display| display.channel);
    let agents: Vec<_> = channels.filter(Channel::is_agent).collect();
    Ok(home.relay.presence(&agents)?.into_iter().flatten().collect())
}

/// An agent tells its relay which key it believes, so this works even if the relay has lost the succession.
fn check_key(home: &Home, agents: &[Presence]) -> Finding {
    let trust = home.cms.trust();
    let believed = agents.iter().filter_map(|seen| seen.agent.as_ref()?.cms_key);
    match believed.filter(|&key| !trust.has_known(key)).count() {
        0 => Finding::ok("no sign that the CMS's key has been replaced elsewhere"),
        strays => Finding::trouble(
            format_args!("this home lacks the CMS key that is believed by {}", count(strays, "agent")),
            NEWER_KEY,
        ),
    }
}

fn relay_trouble(error: &RelayError) -> Finding {
    let advice = match error {
        RelayError::Unreachable { .. } => {
            "check that the relay runs, and that its --cms-zmq or --cms-http is an address that this machine can reach"
        }
        RelayError::NoAnswer { .. } => {
            "check that this is a CMS port, see the relay's log, or raise --deadline"
        }
        RelayError::StockXmr => {
            "`beckon send` works through it, with no outcomes; the rest needs beckon-relay"
        }
        RelayError::Refused(refusal) => match refusal.kind {
            RefusalKind::Forbidden => "give --token-file, or add this machine to the relay's cms_allow",
            RefusalKind::Unavailable | RefusalKind::InDoubt => {
                "see the relay's log, and its disk or its NATS servers"
            }
            RefusalKind::Invalid | RefusalKind::TooLarge => {
                "check the address: the CMS ports are 50001 for tcp:// and 8081 for http://, unless changed"
            }
        },
    };
    Finding::trouble(error, advice)
}
