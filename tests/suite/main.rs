//! Every test that crosses a crate's edge, in one binary. Those that need outside programs or root
//! are ignored by default, and `.ci/run` runs them.

mod access;
mod acting;
mod admin;
mod backups;
mod cancelling;
mod choosing;
mod cluster;
mod collecting;
mod configs;
mod dashboard;
mod devices;
mod diagnosis;
mod docs;
mod doctor;
mod failover;
mod faults;
mod figures;
mod fleet;
mod forwarding;
mod guard;
mod guides;
mod homes;
mod images;
mod importing;
mod inventory;
mod jetstream;
mod limits;
mod link;
mod lists;
mod lockouts;
mod memory;
mod monitoring;
mod once;
mod outbox;
mod outside;
mod pacing;
mod player;
mod programs;
mod properties;
mod proxies;
mod released;
mod releases;
mod restoring;
mod returning;
mod rollouts;
mod rotation;
mod rules;
mod running;
mod schedules;
mod sending;
mod settings;
mod simulation;
mod slow_disk;
mod sources;
mod standing;
mod starting;
mod structure;
mod timing;
mod uptime;
mod vectors;
mod watching;
mod webhooks;
mod xibo;
mod xmr;

use beckon_proto::keys::OpeningKey;
use serde_json::Value;

/// How many times to repeat a test that `.ci/full` runs for longer, by setting `variable`.
fn rounds(variable: &str, quick: u64) -> u64 {
    std::env::var(variable).map_or(quick, |text| text.parse().unwrap())
}

fn new_key() -> OpeningKey {
    OpeningKey::generate(&mut rand::rng())
}

/// Checks a message's status, or a display's entry in a report.
#[track_caller]
fn assert_outcome(outcome: &Value, state: &str, reason: &str) {
    let has_reason = outcome["reason"].as_str().unwrap_or_default().contains(reason);
    assert!(outcome["state"] == state && has_reason, "expected {state} with {reason:?}, got {outcome}");
}

/// One field of each item of a list, as text.
fn column(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap_or("-").to_owned()).collect()
}
