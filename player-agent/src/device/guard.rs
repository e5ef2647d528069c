//! Decides whether a message may run: by its seal, the ledger and its timeout, in that order.

use std::time::Duration;

use beckon_proto::keys::OpeningKey;
use beckon_proto::rotation::Trust;
use beckon_proto::seal::beckon::{self, OpenError, Terms};
use beckon_proto::seal::xibo;
use beckon_proto::standing::Standing;
use beckon_proto::{Action, Body, Channel, Instruction, MessageId, Outcome, Timestamp, Verdict, to_json};
use rand::RngExt;
use rand::rngs::StdRng;
use sha2::{Digest, Sha256};

use super::clocks::Clocks;
use crate::state::{Admission, Store};

pub const IN_MEMORY: &str = "the agent's state is in memory, so after a reboot a command could run again";
/// A Xibo CMS gives each instruction two minutes.
const MAX_XIBO_LIFE: Duration = Duration::from_hours(24);

fn rejection(reason: impl std::fmt::Display) -> Outcome {
    Outcome::because(Verdict::Rejected, reason)
}

/// Whose instructions the display takes.
pub enum Authority {
    /// `keys` has the display's own first, and then any that it replaced.
    Beckon { trust: Trust, channel: Channel, keys: Vec<OpeningKey> },
    /// Whether it `takes_unsealed` messages depends on the link, and is known after registering.
    Xibo { key: OpeningKey, takes_unsealed: bool },
}

pub enum Judgement {
    Plain(Admission),
    /// It is genuine. Its slot's version decides the rest.
    Standing(Standing),
}

/// Passes only what is genuine, new and in time. It writes nothing: give each [`Admission`] to
/// [`Store::admit`] before judging the next message, or a replay would pass too.
pub struct Guard {
    pub authority: Authority,
    pub rng: StdRng,
    pub ledger_is_durable: bool,
}

impl Guard {
    pub fn trust(&self) -> Option<Trust> {
        if let Authority::Beckon { trust, .. } = &self.authority { Some(trust.clone()) } else { None }
    }

    /// `relay_id` is the id under which the relay delivered it, which nobody has signed.
    pub fn judge(
        &mut self,
        body: &Body,
        relay_id: Option<MessageId>,
        store: &Store,
        clocks: Clocks,
    ) -> rusqlite::Result<Judgement> {
        let is_signed = matches!(self.authority, Authority::Beckon { .. });
        let arrival =
            Arrival { relay_id, store, clocks, ledger_is_durable: self.ledger_is_durable, is_signed };
        let rng = &mut self.rng;
        let admission = match &self.authority {
            Authority::Beckon { trust, channel, keys } => {
                let verified = trust.vouches(|cms| {
                    let seal = beckon::verify(body, channel, cms)?;
                    Ok::<_, OpenError>((seal.terms.created, (seal, *cms)))
                });
                match verified {
                    // It has no timeout, so a retired key could otherwise sign such seals for ever.
                    Ok((seal, signer)) if seal.is_standing() && signer != trust.current() => {
                        Ok(Admission::Refused(rejection("expired: the key that signed it has been replaced")))
                    }
                    Ok((seal, _)) if seal.is_standing() => {
                        match open_with_any(keys, |key| seal.open_standing(key, rng)) {
                            Ok(standing) => return Ok(Judgement::Standing(standing)),
                            Err(outcome) => Ok(Admission::Refused(outcome)),
                        }
                    }
                    Ok((seal, _)) => {
                        arrival.judge(seal.terms, || open_with_any(keys, |key| seal.open(key, rng)))
                    }
                    Err(error) => Ok(Admission::Refused(rejection(error))),
                }
            }
            Authority::Xibo { key, takes_unsealed } => match open_xibos(body, key, *takes_unsealed, rng) {
                // Anyone can forge one, and a far expiry would raise the ledger's floor for good.
                Ok((_, instruction))
                    if clocks.relay.is_some_and(|cms| instruction.expires() > cms + MAX_XIBO_LIFE) =>
                {
                    Ok(Admission::Refused(rejection("forged: it is valid for longer than a Xibo CMS allows")))
                }
                Ok((id, instruction)) => {
                    let terms = Terms { id, created: instruction.created, ttl: instruction.ttl };
                    arrival.judge(terms, || Ok(instruction))
                }
                Err(outcome) => Ok(Admission::Refused(outcome)),
            },
        };
        admission.map(Judgement::Plain)
    }
}

fn open_with_any<T>(
    keys: &[OpeningKey],
    mut open: impl FnMut(&OpeningKey) -> Result<T, OpenError>,
) -> Result<T, Outcome> {
    for key in keys {
        match open(key) {
            Err(OpenError::WrongKey) => {}
            opened => return opened.map_err(rejection),
        }
    }
    Err(rejection(OpenError::WrongKey))
}

/// Returns the instruction with its key in the ledger.
fn open_xibos(
    body: &Body,
    key: &OpeningKey,
    takes_unsealed: bool,
    rng: &mut StdRng,
) -> Result<(MessageId, Instruction), Outcome> {
    let id_from = |bytes: &[u8]| MessageId(std::array::from_fn(|index| Sha256::digest(bytes)[index]));
    if body.key != xibo::UNSEALED {
        let opened = xibo::open(body, key, rng).map_err(rejection)?;
        return Ok((id_from(&opened.stream_key), opened.instruction));
    }
    if !takes_unsealed {
        return Err(rejection("downgraded: it is unsealed, and did not come over wss"));
    }
    let instruction: Instruction = serde_json::from_str(&body.message)
        .map_err(|error| rejection(format_args!("unsupported: {error}")))?;
    // Nothing tells a replay from another instruction of the same second, so only the harmless get the benefit of the doubt.
    let id = if instruction.action.is_harmless() {
        MessageId(rng.random())
    } else {
        id_from(to_json(&instruction).as_bytes())
    };
    Ok((id, instruction))
}

struct Arrival<'a> {
    relay_id: Option<MessageId>,
    store: &'a Store,
    clocks: Clocks,
    ledger_is_durable: bool,
    is_signed: bool,
}

impl Arrival<'_> {
    fn judge(
        &self,
        terms: Terms,
        open: impl FnOnce() -> Result<Instruction, Outcome>,
    ) -> rusqlite::Result<Admission> {
        let store = self.store;
        let refused = |reason| Ok(Admission::Refused(rejection(reason)));
        let id = terms.id;
        let expires = terms.expires();
        // Xibo's seal does not protect the time, so there a later one proves nothing.
        let created = if self.is_signed { terms.created } else { Timestamp(i64::MIN) };
        if store.remembers(id, created)? {
            return match self.relay_id {
                Some(relay_id) if relay_id == id || store.owes_report(relay_id)? => Ok(Admission::Repeat(id)),
                _ => refused("replayed: this display has already had this message"),
            };
        }
        if store.may_have_forgotten(expires)? {
            return refused(
                "replayed, or too old to tell: it expires no later than a message that left the ledger",
            );
        }
        // A rejection goes in the ledger too, or a repeat could run once the clock was put right.
        let verdict = self.clocks.check(expires).and_then(|()| open());
        let verdict = verdict.and_then(|instruction| match instruction.action {
            Action::CommandAction { .. } if !self.ledger_is_durable => {
                Err(rejection(format_args!("unsafe: {IN_MEMORY}")))
            }
            _ => Ok(instruction),
        });
        Ok(Admission::New { id, expires, verdict })
    }
}
