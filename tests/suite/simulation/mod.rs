//! The real shards, cluster nodes and agent logic, on a network, disks and clocks that fail at a seed's whim.
//!
//! `BECKON_SEED=N` replays one seed, and `BECKON_SEEDS=N` runs that many.

mod agent;
mod broker;
mod cluster;
mod cms;
mod faults;
mod network;
mod relay;
mod rules;
mod slots;
mod standalone;
mod standing;
mod world;

use rayon::prelude::*;

use rules::{Broken, Rule};
use world::{Counts, Deployment, World};

/// A deliberate flaw, to show that a rule's check can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sabotage {
    /// The relay's disk loses a commit that it had synced.
    LoseAccepted,
    /// An agent forgets that it had started a command.
    ForgetStart,
    /// The relay forgets a sender's id together with its history.
    ForgetIds,
    /// A restarting relay forgets that a message on its way was cancelled.
    ForgetCancellation,
    /// A restarting relay takes all that waits to have been sent.
    DoubtEverything,
    /// The relay's connections write each burst backwards.
    WriteBackwards,
    /// A restarted relay all but stops sending bulk messages.
    StallPace,
    /// A stock player's TCP acknowledges what it then loses.
    AcknowledgeFalsely,
    /// A restarting relay forgets what displays' slots hold.
    ForgetSlots,
    /// An agent forgets which version each slot holds, just before a replay.
    ForgetVersions,
    /// A cluster's log takes the writes of an owner that has been replaced.
    NoFencing,
}

#[test]
fn every_rule_holds_for_a_lone_relay() {
    check_rules(Deployment::Standalone, 150);
}

#[test]
fn every_rule_holds_for_a_cluster() {
    check_rules(Deployment::Cluster, 60);
}

fn check_rules(deployment: Deployment, usual_seeds: u64) {
    let seeds = match std::env::var("BECKON_SEED") {
        Ok(seed) => vec![seed.parse().unwrap()],
        Err(_) => (0..crate::rounds("BECKON_SEEDS", usual_seeds)).collect(),
    };
    let mut totals = Counts::new();
    let run = |&seed: &u64| {
        let report = |(rule, detail): &Broken| {
            println!("{rule:?} is broken: {detail}\nreplay it with BECKON_SEED={seed}")
        };
        World::simulate(deployment, seed, None).inspect_err(report).ok()
    };
    let held: Vec<_> = seeds.par_iter().filter_map(run).collect();
    assert_eq!(held.len(), seeds.len(), "a rule was broken under some seeds");
    for (name, count) in held.into_iter().flatten() {
        *totals.entry(name).or_default() += count;
    }
    println!("{} seeds: {totals:?}", seeds.len());
    let all_happened = ["done", "sent", "rejected", "expired", "cancelled", "unconfirmed"]
        .map(|state| totals.contains_key(state));
    assert!(seeds.len() < 50 || all_happened == [true; 6], "the faults are too gentle: {totals:?}");
}

#[test]
fn each_rule_can_be_broken() {
    for (sabotage, rule) in [
        (Sabotage::LoseAccepted, Rule::EveryMessageEnds),
        (Sabotage::ForgetStart, Rule::NothingRunsTwice),
        (Sabotage::ForgetIds, Rule::NothingRunsTwice),
        (Sabotage::ForgetCancellation, Rule::NothingIsWrittenAfterCancel),
        (Sabotage::DoubtEverything, Rule::DoubtNeedsAFault),
        (Sabotage::WriteBackwards, Rule::OrderIsKept),
        (Sabotage::StallPace, Rule::EverythingArrives),
        (Sabotage::AcknowledgeFalsely, Rule::StatesAreTrue),
        (Sabotage::ForgetSlots, Rule::SlotsAreUpToDate),
        (Sabotage::ForgetVersions, Rule::VersionsOnlyRise),
    ] {
        let is_caught = |seed| {
            World::simulate(Deployment::Standalone, seed, Some(sabotage))
                .is_err_and(|(broken, _)| broken == rule)
        };
        assert!((0..300).any(is_caught), "{sabotage:?} did not break {rule:?}");
    }
}

#[test]
fn a_cluster_without_fencing_breaks_a_rule() {
    let is_caught = |seed| World::simulate(Deployment::Cluster, seed, Some(Sabotage::NoFencing)).is_err();
    assert!((0..300).any(is_caught));
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for deployment in [Deployment::Standalone, Deployment::Cluster] {
        for seed in 0..3 {
            assert_eq!(World::simulate(deployment, seed, None), World::simulate(deployment, seed, None));
        }
    }
}
