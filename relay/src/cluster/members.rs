//! Which relays are there, which has each shard, and which should. A wrong answer costs only time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Layout, RelayId, ShardId};
use crate::delivery::Pace;

/// Time is counted in this relay's own beats as they come back from NATS. So a relay that is cut off,
/// or paused, does not take everyone else for dead.
pub const SILENT_BEATS: u32 = 12;
/// How long a newcomer listens before it acts.
const LISTENING_BEATS: u32 = 3;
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

#[derive(Clone, Serialize, Deserialize)]
pub struct Beat {
    pub relay: RelayId,
    pub is_leaving: bool,
    pub claims: Vec<Claim>,
    /// The shards whose logs it has lately failed to read.
    pub unreadable: Vec<ShardId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub relay: RelayId,
    pub claim: Claim,
}

pub struct Members {
    layout: Layout,
    pub own: Beat,
    /// Each with the number of our beats since it was heard.
    others: BTreeMap<RelayId, (Beat, u32)>,
    listened: u32,
    owners: Vec<Option<Owner>>,
}

impl Members {
    pub fn new(layout: Layout, relay: RelayId) -> Self {
        let own = Beat { relay, is_leaving: false, claims: Vec::new(), unreadable: Vec::new() };
        Self {
            layout,
            own,
            others: BTreeMap::new(),
            listened: 0,
            owners: layout.all().map(|_| None).collect(),
        }
    }

    /// Returns the relays that have now been silent for too long.
    pub fn hear(&mut self, beat: Beat) -> Vec<RelayId> {
        if beat.relay != self.own.relay {
            self.others.insert(beat.relay, (beat, 0));
            return Vec::new();
        }
        self.listened = self.listened.saturating_add(1);
        self.others.values_mut().for_each(|(_, silent)| *silent += 1);
        self.others.extract_if(.., |_, (_, silent)| *silent > SILENT_BEATS).map(|(relay, _)| relay).collect()
    }

    /// What it knows may be old.
    pub fn listen_again(&mut self) {
        self.listened = 0;
    }

    pub fn has_listened(&self) -> bool {
        self.listened >= LISTENING_BEATS
    }

    pub fn others(&self) -> impl Iterator<Item = RelayId> {
        self.others.keys().copied()
    }

    fn beats(&self) -> impl Iterator<Item = &Beat> {
        self.others.values().map(|(beat, _)| beat).chain([&self.own])
    }

    /// Works out [`Self::owner`] afresh.
    pub fn weigh_claims(&mut self) {
        let mut owners: Vec<Option<Owner>> = vec![None; self.owners.len()];
        for (relay, &claim) in
            self.beats().flat_map(|beat| beat.claims.iter().map(|claim| (beat.relay, claim)))
        {
            if let Some(owner) = owners.get_mut(usize::from(claim.shard))
                && owner.is_none_or(|owner| owner.claim.epoch < claim.epoch)
            {
                *owner = Some(Owner { relay, claim });
            }
        }
        self.owners = owners;
    }

    pub fn owner(&self, shard: ShardId) -> Option<Owner> {
        *self.owners.get(usize::from(shard))?
    }

    /// By rendezvous hashing: when a relay comes or goes, only its own shards move.
    pub fn heir(&self, shard: ShardId) -> Option<RelayId> {
        let score =
            |relay: &RelayId| Sha256::new_with_prefix(relay.0.to_be_bytes()).chain_update([shard]).finalize();
        let able = self.beats().filter(|beat| !beat.is_leaving && !beat.unreadable.contains(&shard));
        able.map(|beat| beat.relay).max_by_key(score)
    }

    pub fn is_unreadable(&self, shard: ShardId) -> bool {
        self.beats().all(|beat| beat.unreadable.contains(&shard))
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

    fn beat(relay: u64, claims: &[(ShardId, u64, usize)]) -> Beat {
        let claims =
            claims.iter().map(|&(shard, epoch, paced)| Claim { shard, epoch, paced, bytes: 0 }).collect();
        Beat { relay: RelayId(relay), is_leaving: false, claims, unreadable: Vec::new() }
    }

    #[test]
    fn a_silent_relay_loses_its_own_shards_and_no_others_move() {
        let mut members = Members::new(Layout(32), RelayId(1));
        members.hear(beat(2, &[]));
        members.hear(beat(3, &[]));
        let heirs = |members: &Members| {
            Layout(32).all().map(|shard| members.heir(shard).unwrap().0).collect::<Vec<_>>()
        };
        let before = heirs(&members);
        assert!([1, 2, 3].iter().all(|relay| before.contains(relay)));
        for _ in 0..SILENT_BEATS {
            assert_eq!(members.hear(beat(1, &[])), []);
            members.hear(beat(2, &[]));
        }
        assert_eq!(members.hear(beat(1, &[])), [RelayId(3)]);
        assert!(before.iter().zip(heirs(&members)).all(|(&old, new)| new != 3 && (old == new || old == 3)));
    }

    #[test]
    fn the_later_claim_wins_and_the_shares_of_the_pace_make_one() {
        let mut members = Members::new(Layout(3), RelayId(1));
        members.hear(beat(2, &[(0, 9, 300), (1, 4, 100)]));
        members.hear(beat(3, &[(0, 5, 7000)]));
        members.weigh_claims();
        assert_eq!(members.owner(0).unwrap().relay, RelayId(2));
        let shares = [0, 1, 2].map(|shard| members.share_of(Pace::default(), shard).base);
        assert_eq!(shares.map(|rate| (rate * 10.0).round()), [75.0, 25.0, 0.0]);
        assert!((shares.iter().sum::<f64>() - Pace::default().base).abs() < 1e-9);
    }
}
