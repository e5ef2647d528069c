//! Displays as they are reported: what the registry holds, with what the relay has seen.

use anyhow::Result;
use beckon_proto::api::Presence;
use beckon_proto::health::Health;
use beckon_proto::keys::SealingKey;
use beckon_proto::standing::Slot;
use beckon_proto::{Channel, Code, Name, Timestamp, Transport};
use serde::Serialize;

use super::home::Home;
use super::selection::Selection;
use super::standing::{self, Rulebook, SlotStatus};
use super::text::{optional_time_as_text, time_as_text};
use crate::registry::Display;

#[derive(Serialize)]
pub struct DisplayStatus {
    pub name: Name,
    pub kind: &'static str,
    pub groups: Vec<String>,
    pub zone: Option<String>,
    pub serial: Option<String>,
    /// Absent if the relay could not be asked.
    pub online: Option<bool>,
    #[serde(serialize_with = "optional_time_as_text")]
    pub since: Option<Timestamp>,
    #[serde(serialize_with = "optional_time_as_text")]
    pub last_seen: Option<Timestamp>,
    pub transport: Option<Transport>,
    pub address: Option<String>,
    pub agent_version: Option<Code>,
    pub clock_skew_ms: Option<i64>,
    pub rotating_key: bool,
    pub content_version: Option<u64>,
    /// The one that its agent last said it has.
    pub release: Option<String>,
    pub assigned_release: Option<Name>,
    pub last_end: Option<String>,
    pub fault: Option<String>,
    /// As of its agent's last heartbeat.
    pub health: Option<Box<Health>>,
    /// Its `fault`, and whatever else is wrong with the device.
    pub problems: Vec<String>,
}

#[derive(Serialize)]
pub struct DisplayDetails {
    #[serde(flatten)]
    pub status: DisplayStatus,
    pub channel: Channel,
    pub public_key: Option<SealingKey>,
    #[serde(serialize_with = "time_as_text")]
    pub added: Timestamp,
    /// Absent unless its agent has said.
    pub commands: Option<Vec<Code>>,
    pub slots: Vec<SlotStatus>,
}

/// It works without the relay, with a notice.
pub fn list(home: &mut Home, selection: &Selection) -> Result<Vec<DisplayStatus>> {
    let displays = selection.resolve(home)?;
    statuses(home, &displays)
}

pub fn show(home: &mut Home, name: &Name) -> Result<DisplayDetails> {
    standing::reconcile(home)?;
    let display = home.registry.display(name)?;
    let mut status = statuses(home, std::slice::from_ref(&display))?.remove(0);
    let at_relay = status.online.and_then(|_| home.relay.slots([&display.channel]).ok()?.pop());
    let slots = standing::slots_of(home, &display, at_relay.as_ref())?;
    let report = at_relay.and_then(|at_relay| at_relay.report);
    let reported_serial = report.as_ref().and_then(|report| report.serial.as_ref()?.of(&display.channel));
    status.serial = status.serial.or(reported_serial.map(ToString::to_string));
    let commands = report.map(|report| report.commands);
    let public_key = SealingKey::from_der(&display.public_key).ok();
    Ok(DisplayDetails { status, channel: display.channel, public_key, added: display.added, commands, slots })
}

fn statuses(home: &mut Home, displays: &[Display]) -> Result<Vec<DisplayStatus>> {
    let channels: Vec<_> = displays.iter().map(|display| display.channel.clone()).collect();
    let answer = home.relay.presence(&channels);
    if let Err(error) = &answer {
        home.notice(format_args!("presence is unknown: {error}"));
    }
    let relay_answered = answer.is_ok();
    let mut presences = answer.unwrap_or_default().into_iter();
    let mut memberships = home.registry.memberships()?;
    let rulebook = Rulebook::read(home)?;
    let mut statuses = Vec::new();
    for display in displays {
        let groups = memberships.remove(&display.row).unwrap_or_default();
        let seen = presences.next().flatten();
        let assigned = rulebook.winner(&Slot::content(), display).and_then(|rule| rule.value.release());
        let assigned_release = assigned.map(|release| release.name.clone());
        statuses.push(DisplayStatus {
            assigned_release,
            ..status(display, groups, relay_answered, seen.as_ref())
        });
    }
    Ok(statuses)
}

fn status(
    display: &Display,
    groups: Vec<String>,
    relay_answered: bool,
    seen: Option<&Presence>,
) -> DisplayStatus {
    let agent = seen.and_then(|seen| seen.agent.as_ref());
    let is_online = seen.is_some_and(|seen| seen.online);
    DisplayStatus {
        name: display.name.clone(),
        kind: display.kind().as_str(),
        groups,
        zone: (!display.zone.is_empty()).then(|| display.zone.clone()),
        serial: (!display.serial.is_empty()).then(|| display.serial.clone()),
        online: relay_answered.then_some(is_online),
        since: seen.map(|seen| seen.since),
        last_seen: seen.map(|seen| seen.last_seen),
        transport: seen.map(|seen| seen.transport),
        address: seen.map(|seen| seen.address.ip().to_string()),
        agent_version: agent.map(|agent| agent.version.clone()),
        clock_skew_ms: agent.map(|agent| agent.skew_ms),
        rotating_key: display.is_rekeying,
        content_version: agent.and_then(|agent| agent.content_version),
        release: seen.and_then(|seen| seen.release.clone()),
        assigned_release: None,
        last_end: seen.and_then(|seen| seen.last_end.clone()),
        fault: agent.and_then(|agent| agent.fault.clone()),
        health: agent.and_then(|agent| agent.health.clone()),
        problems: agent.map(|agent| agent.problems()).unwrap_or_default(),
    }
}
