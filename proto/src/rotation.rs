//! Replacing keys with no visit. The relay keeps each of these until its display connects, and can forge none.

use serde::{Deserialize, Serialize};

use crate::keys::{Fingerprint, Purpose, SealingKey, Signature, SigningKey, VerifyingKey};
use crate::{Channel, Timestamp};

/// A CMS key names its successor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Succession {
    pub old: VerifyingKey,
    pub new: VerifyingKey,
    /// What earlier keys signed up to this time still holds. Absent, nothing that they signed does.
    pub honour_until: Option<Timestamp>,
    signature: Signature,
}

impl Succession {
    pub fn sign(old: &SigningKey, new: VerifyingKey, honour_until: Option<Timestamp>) -> Self {
        let signature = old.sign(Purpose::Succession, &[&Self::signed_part(new, honour_until)]);
        Self { old: old.verifying_key(), new, honour_until, signature }
    }

    pub fn is_genuine(&self) -> bool {
        self.old.signed(
            Purpose::Succession,
            &[&Self::signed_part(self.new, self.honour_until)],
            &self.signature,
        )
    }

    fn signed_part(new: VerifyingKey, honour_until: Option<Timestamp>) -> Vec<u8> {
        new.0.into_iter().chain(honour_until.into_iter().flat_map(|time| time.0.to_be_bytes())).collect()
    }
}

/// The CMS keys that a display believes: the one in its invite, and the successions from there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trust {
    pub first: VerifyingKey,
    chain: Vec<Succession>,
}

impl Trust {
    pub fn new(first: VerifyingKey) -> Self {
        Self { first, chain: Vec::new() }
    }

    pub fn current(&self) -> VerifyingKey {
        self.chain.last().map_or(self.first, |last| last.new)
    }

    /// A newcomer that starts here believes all that the rest of the fleet does.
    pub fn oldest_honoured(&self) -> VerifyingKey {
        self.chain
            .iter()
            .rev()
            .take_while(|link| link.honour_until.is_some())
            .last()
            .map_or(self.current(), |link| link.old)
    }

    pub fn has_known(&self, key: VerifyingKey) -> bool {
        self.first == key || self.chain.iter().any(|link| link.new == key)
    }

    /// Returns whether it was the next link.
    pub fn follow(&mut self, link: Succession) -> bool {
        let is_next = link.old == self.current() && !self.has_known(link.new) && link.is_genuine();
        self.chain.extend(is_next.then_some(link));
        is_next
    }

    /// Tries each key that is still honoured, newest first. `check` returns when the thing was signed.
    pub fn vouches<T, E>(&self, check: impl Fn(&VerifyingKey) -> Result<(Timestamp, T), E>) -> Result<T, E> {
        let retired = self.chain.iter().rev().map_while(|link| Some((link.old, link.honour_until?)));
        let by_retired = |(key, until)| check(&key).ok().filter(|(signed, _)| *signed <= until);
        check(&self.current())
            .or_else(|error| retired.into_iter().find_map(by_retired).ok_or(error))
            .map(|(_, thing)| thing)
    }
}

/// The CMS tells one display to replace one RSA key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RekeyOrder {
    pub channel: Channel,
    pub retire: Fingerprint,
    signature: Signature,
}

impl RekeyOrder {
    pub fn sign(cms: &SigningKey, channel: Channel, retire: Fingerprint) -> Self {
        Self {
            signature: cms.sign(Purpose::RekeyOrder, &[&retire.0, channel.as_str().as_bytes()]),
            channel,
            retire,
        }
    }

    pub fn is_from(&self, cms: &VerifyingKey) -> bool {
        cms.signed(Purpose::RekeyOrder, &[&self.retire.0, self.channel.as_str().as_bytes()], &self.signature)
    }
}

/// A display's answer to a [`RekeyOrder`], signed with its identity.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rekeyed {
    identity: VerifyingKey,
    pub retired: Fingerprint,
    pub sealing_key: SealingKey,
    signature: Signature,
}

impl Rekeyed {
    pub fn sign(identity: &SigningKey, retired: Fingerprint, sealing_key: SealingKey) -> Self {
        let signature = identity.sign(Purpose::Rekeyed, &[&retired.0, &sealing_key.fingerprint().0]);
        Self { identity: identity.verifying_key(), retired, sealing_key, signature }
    }

    pub fn channel(&self) -> Channel {
        Channel::of_agent(&self.identity)
    }

    pub fn is_genuine(&self) -> bool {
        self.identity.signed(
            Purpose::Rekeyed,
            &[&self.retired.0, &self.sealing_key.fingerprint().0],
            &self.signature,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retired_key_vouches_only_for_its_own_time_and_a_revoked_one_for_nothing() {
        let [one, two, three, stranger] = [1, 2, 3, 4].map(|byte| SigningKey::from_secret(&[byte; 32]));
        let mut trust = Trust::new(one.verifying_key());
        let vouches = |trust: &Trust, signer: &SigningKey, at| {
            trust
                .vouches(|key| if *key == signer.verifying_key() { Ok((Timestamp(at), ())) } else { Err(()) })
                .is_ok()
        };
        assert!(!trust.follow(Succession::sign(&stranger, two.verifying_key(), None)));
        assert!(!trust.follow(Succession {
            new: stranger.verifying_key(),
            ..Succession::sign(&one, two.verifying_key(), None)
        }));
        assert!(trust.follow(Succession::sign(&one, two.verifying_key(), Some(Timestamp(10)))));
        assert_eq!(
            [vouches(&trust, &one, 10), vouches(&trust, &one, 11), vouches(&trust, &two, 11)],
            [true, false, true]
        );

        assert!(!trust.follow(Succession::sign(&one, stranger.verifying_key(), None)));
        assert!(trust.follow(Succession::sign(&two, three.verifying_key(), None)));
        assert_eq!([&one, &two, &three].map(|signer| vouches(&trust, signer, 0)), [false, false, true]);
    }
}
