//! Which relays are there, which has each shard, and which should. A wrong answer costs only time.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::context::{FORMAT_VERSION, RelayId};
use crate::delivery::Pace;
use crate::shard::{Layout, ShardId};

pub const HEARTBEATS: &str = "beckon.beats";

/// Time is counted in this relay's own heartbeats as they come back from NATS. So a relay that is cut off,
/// or paused, does not take everyone else for dead.
pub const SILENT_HEARTBEATS: u32 = 12;
/// How long a newcomer listens before it acts.
const LISTENING_HEARTBEATS: u32 = 3;
/// The backlog that an idle shard is credited with, so that it has some of the pace in hand.
const IDLE_BACKLOG: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub shard: ShardId,
    /// Of two claims, the higher is the true one.
    pub epoch: u64,
    pub paced: usize,
    /// What the shard holds.
    pub bytes: u64,
}

/// Sent as JSON, so that any release can read its `format`. Its fields and a claim's are part of that format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Heartbeat {
    pub format: u8,
    pub relay: RelayId,
    pub is_leaving: bool,
    pub claims: Vec<Claim>,
    /// The shards whose logs it has lately failed to read.
    pub unreadable: Vec<ShardId>,
}

impl Heartbeat {
    /// Nothing, for what is not a heartbeat of this format. An error, if its sender has a newer one: then this
    /// relay was away while the cluster was upgraded.
    pub fn read(json: &[u8]) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let Ok(Version { format }) = serde_json::from_slice(json) else { return Ok(None) };
        ensure!(
            format <= FORMAT_VERSION.into(),
            "another relay has format version {format}, and this release reads up to {FORMAT_VERSION}; use a newer release"
        );
        Ok(serde_json::from_slice(json).ok().filter(|heartbeat: &Self| heartbeat.format == FORMAT_VERSION))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub relay: RelayId,
    pub claim: Claim,
}

/// Relays that have heard the same heartbeats agree on each shard's owner, and on its preferred owner.
pub struct Membership {
    layout: Layout,
    pub own: Heartbeat,
    /// Each with the number of our heartbeats since it was heard.
    others: BTreeMap<RelayId, (Heartbeat, u32)>,
    listened: u32,
    owners: Vec<Option<Owner>>,
}

impl Membership {
    pub fn new(layout: Layout, relay: RelayId) -> Self {
        let own = Heartbeat {
            format: FORMAT_VERSION,
            relay,
            is_leaving: false,
            claims: Vec::new(),
            unreadable: Vec::new(),
        };
        Self {
            layout,
            own,
            others: BTreeMap::new(),
            listened: 0,
            owners: layout.all().map(|_| None).collect(),
        }
    }

    /// Returns the relays that have now been silent for too long.
    pub fn hear(&mut self, heartbeat: Heartbeat) -> Vec<RelayId> {
        if heartbeat.relay != self.own.relay {
            self.others.insert(heartbeat.relay, (heartbeat, 0));
            return Vec::new();
        }
        self.listened = self.listened.saturating_add(1);
        for (_, silent) in self.others.values_mut() {
            *silent += 1;
        }
        self.others
            .extract_if(.., |_, (_, silent)| *silent > SILENT_HEARTBEATS)
            .map(|(relay, _)| relay)
            .collect()
    }

    /// What it knows may be old.
    pub fn listen_again(&mut self) {
        self.listened = 0;
    }

    pub fn has_listened(&self) -> bool {
        self.listened >= LISTENING_HEARTBEATS
    }

    pub fn others(&self) -> impl Iterator<Item = RelayId> {
        self.others.keys().copied()
    }

    fn heartbeats(&self) -> impl Iterator<Item = &Heartbeat> {
        self.others.values().map(|(heartbeat, _)| heartbeat).chain([&self.own])
    }

    /// Works out [`Self::owner`] afresh.
    pub fn resolve_owners(&mut self) {
        let mut owners: Vec<Option<Owner>> = vec![None; self.owners.len()];
        for heartbeat in self.heartbeats() {
            for &claim in &heartbeat.claims {
                let Some(owner) = owners.get_mut(usize::from(claim.shard)) else { continue };
                if owner.is_none_or(|owner| owner.claim.epoch < claim.epoch) {
                    *owner = Some(Owner { relay: heartbeat.relay, claim });
                }
            }
        }
        self.owners = owners;
    }

    pub fn owner(&self, shard: ShardId) -> Option<Owner> {
        *self.owners.get(usize::from(shard))?
    }

    /// By rendezvous hashing: when a relay comes or goes, only its own shards move.
    pub fn preferred_owner(&self, shard: ShardId) -> Option<RelayId> {
        let score =
            |relay: &RelayId| Sha256::new_with_prefix(relay.0.to_be_bytes()).chain_update([shard]).finalize();
        let able = self
            .heartbeats()
            .filter(|heartbeat| !heartbeat.is_leaving && !heartbeat.unreadable.contains(&shard));
        able.map(|heartbeat| heartbeat.relay).max_by_key(score)
    }

    pub fn is_unreadable(&self, shard: ShardId) -> bool {
        self.heartbeats().all(|heartbeat| heartbeat.unreadable.contains(&shard))
    }

    /// Those of the shards' owners.
    pub fn claims(&self) -> impl Iterator<Item = Claim> + Clone {
        self.owners.iter().flatten().map(|owner| owner.claim)
    }

    /// A shard has as much of the fleet's pace as it has of the fleet's backlog.
    pub fn share_of(&self, pace: Pace, shard: ShardId) -> Pace {
        let backlog = |shard| self.owner(shard).map_or(0, |owner| owner.claim.paced) as f64 + IDLE_BACKLOG;
        let share = backlog(shard) / self.layout.channel_shards().map(backlog).sum::<f64>();
        Pace { base: pace.base * share, ceiling: pace.ceiling * share }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heartbeat(relay: u64, claims: &[(ShardId, u64, usize)]) -> Heartbeat {
        let claims =
            claims.iter().map(|&(shard, epoch, paced)| Claim { shard, epoch, paced, bytes: 0 }).collect();
        Heartbeat {
            format: FORMAT_VERSION,
            relay: RelayId(relay),
            is_leaving: false,
            claims,
            unreadable: Vec::new(),
        }
    }

    #[test]
    fn a_silent_relay_loses_its_own_shards_and_no_others_move() {
        let mut membership = Membership::new(Layout(32), RelayId(1));
        membership.hear(heartbeat(2, &[]));
        membership.hear(heartbeat(3, &[]));
        let preferred_owners = |membership: &Membership| {
            Layout(32).all().map(|shard| membership.preferred_owner(shard).unwrap().0).collect::<Vec<_>>()
        };
        let before = preferred_owners(&membership);
        assert!([1, 2, 3].iter().all(|relay| before.contains(relay)));
        for _ in 0..SILENT_HEARTBEATS {
            assert_eq!(membership.hear(heartbeat(1, &[])), []);
            membership.hear(heartbeat(2, &[]));
        }
        assert_eq!(membership.hear(heartbeat(1, &[])), [RelayId(3)]);
        assert!(
            before
                .iter()
                .zip(preferred_owners(&membership))
                .all(|(&old, new)| new != 3 && (old == new || old == 3))
        );
    }

    #[test]
    fn the_later_claim_wins_and_the_shares_of_the_pace_make_one() {
        let mut membership = Membership::new(Layout(3), RelayId(1));
        membership.hear(heartbeat(2, &[(0, 9, 300), (1, 4, 100)]));
        membership.hear(heartbeat(3, &[(0, 5, 7000)]));
        membership.resolve_owners();
        assert_eq!(membership.owner(0).unwrap().relay, RelayId(2));
        let shares = [0, 1, 2].map(|shard| membership.share_of(Pace::default(), shard).base);
        assert_eq!(shares.map(|rate| (rate * 10.0).round()), [75.0, 25.0, 0.0]);
        assert!((shares.iter().sum::<f64>() - Pace::default().base).abs() < 1e-9);
    }

    #[test]
    fn a_heartbeat_of_an_older_format_is_ignored_and_one_of_a_newer_is_an_error() {
        let current = r#"{"format":2,"relay":7,"is_leaving":false,"claims":[{"shard":1,"epoch":9,"paced":3,"bytes":0}],"unreadable":[]}"#;
        assert_eq!(beckon_proto::to_json(&heartbeat(7, &[(1, 9, 3)])), current);
        assert_eq!(Heartbeat::read(current.as_bytes()).unwrap().unwrap().relay, RelayId(7));
        assert!(Heartbeat::read(br#"{"relay":7,"is_leaving":false,"claims":[]}"#).unwrap().is_none());
        let error = Heartbeat::read(br#"{"format":3}"#).err().unwrap();
        assert!(error.to_string().contains("format version 3"), "{error}");
    }
}
