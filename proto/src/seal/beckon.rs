//! The Beckon seal: encrypted to one display, and signed by the CMS.
//!
//! [`verify`] is the only way to a [`Verified`], so no RSA work is ever done for a stranger.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{ChaCha20Poly1305, KeyInit, Nonce};
use rand::{CryptoRng, RngExt};
use serde::de::DeserializeOwned;
use sha2::Sha256;

use super::SealError;
use crate::keys::{OpeningKey, Purpose, SealingKey, Signature, SigningKey, VerifyingKey};
use crate::standing::Standing;
use crate::{Body, Channel, Instruction, MessageId, Timestamp, Ttl, to_json};

/// The first byte of a seal. An agent that knows no standing instructions refuses one by it, unopened.
const PLAIN: u8 = 1;
const STANDING: u8 = 2;
/// Stands in an envelope's `key`. The whole seal is in `message`.
const MARKER: &str = "beckon";
pub const MIN_KEY_BITS: u32 = 2048;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    #[error("downgraded: it has no Beckon seal, and this agent accepts nothing else")]
    Downgraded,
    #[error("altered: the seal is cut short or malformed")]
    Malformed,
    #[error("unsupported: the seal has version {0}, and this agent reads up to version {STANDING}")]
    Version(u8),
    #[error("forged: it is not signed by the CMS that this agent joined")]
    Forged,
    #[error("altered: the signature does not match the message")]
    Altered,
    #[error("misaddressed: it was sealed for another display")]
    Misaddressed,
    #[error("misaddressed: it was sealed for a key that this display does not hold")]
    WrongKey,
    #[error("unsupported: {0}")]
    Unsupported(String),
}

pub struct Recipient<'a> {
    pub channel: &'a Channel,
    pub key: &'a SealingKey,
}

pub fn seal(
    instruction: &Instruction,
    id: MessageId,
    to: &Recipient<'_>,
    cms: &SigningKey,
    rng: &mut impl CryptoRng,
) -> Result<Body, SealError> {
    let terms = Terms { id, created: instruction.created, ttl: instruction.ttl };
    seal_bytes(to_json(instruction).as_bytes(), terms, to, cms, rng)
}

/// What the signature vouches for in the clear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub id: MessageId,
    pub created: Timestamp,
    pub ttl: Ttl,
}

impl Terms {
    pub fn expires(&self) -> Timestamp {
        self.created + self.ttl.duration()
    }
}

/// Seals an instruction that is already JSON.
pub fn seal_bytes(
    plaintext: &[u8],
    terms: Terms,
    to: &Recipient<'_>,
    cms: &SigningKey,
    rng: &mut impl CryptoRng,
) -> Result<Body, SealError> {
    seal_as(PLAIN, plaintext, terms, to, cms, rng)
}

/// Its version stands in for an id and a timeout, so of its terms only `created` counts.
pub fn seal_standing(
    standing: &Standing,
    created: Timestamp,
    to: &Recipient<'_>,
    cms: &SigningKey,
    rng: &mut impl CryptoRng,
) -> Result<Body, SealError> {
    let terms = Terms { id: MessageId([0; 16]), created, ttl: Ttl::MAX };
    seal_as(STANDING, to_json(standing).as_bytes(), terms, to, cms, rng)
}

fn seal_as(
    version: u8,
    plaintext: &[u8],
    terms: Terms,
    to: &Recipient<'_>,
    cms: &SigningKey,
    rng: &mut impl CryptoRng,
) -> Result<Body, SealError> {
    if to.key.bits() < MIN_KEY_BITS {
        return Err(SealError::WeakKey(to.key.bits()));
    }
    let content_key: [u8; 32] = rng.random();
    let mut seal = vec![version];
    seal.extend(cms.verifying_key().0);
    seal.extend(terms.id.0);
    seal.extend(terms.created.0.to_be_bytes());
    seal.extend(terms.ttl.seconds().to_be_bytes());
    put_sized(&mut seal, to.channel.as_str().as_bytes());
    put_sized(&mut seal, &to.key.0.oaep_encrypt_with_rng::<Sha256, _>(rng, &content_key)?);
    // The key is used once, so a fixed nonce is safe.
    let ciphertext = ChaCha20Poly1305::new(&content_key.into())
        .encrypt(&Nonce::default(), Payload { msg: plaintext, aad: &seal })
        .expect("an instruction is far below the cipher's limit");
    seal.extend(ciphertext);
    seal.extend(cms.sign(Purpose::Seal, &[&seal]).0);
    Ok(Body { key: MARKER.into(), message: BASE64_STANDARD.encode(seal) })
}

fn put_sized(seal: &mut Vec<u8>, field: &[u8]) {
    let size = u16::try_from(field.len()).expect("channels and RSA blocks are at most 1024 bytes");
    seal.extend(size.to_be_bytes());
    seal.extend(field);
}

/// A seal that the CMS really made for this display, still closed.
#[derive(Debug)]
pub struct Verified {
    pub terms: Terms,
    header: Vec<u8>,
    wrapped_key: Vec<u8>,
    ciphertext: Vec<u8>,
}

pub fn verify(body: &Body, channel: &Channel, cms: &VerifyingKey) -> Result<Verified, OpenError> {
    if body.key != MARKER {
        return Err(OpenError::Downgraded);
    }
    let seal = BASE64_STANDARD.decode(&body.message).map_err(|_| OpenError::Malformed)?;
    let (signed, signature) = seal.split_last_chunk().ok_or(OpenError::Malformed)?;
    let mut rest = signed;
    let [version] = take(&mut rest)?;
    if ![PLAIN, STANDING].contains(&version) {
        return Err(OpenError::Version(version));
    }
    if take(&mut rest)? != cms.0 {
        return Err(OpenError::Forged);
    }
    if !cms.signed(Purpose::Seal, &[signed], &Signature(*signature)) {
        return Err(OpenError::Altered);
    }
    let terms = Terms {
        id: MessageId(take(&mut rest)?),
        created: Timestamp(i64::from_be_bytes(take(&mut rest)?)),
        ttl: u64::from(u32::from_be_bytes(take(&mut rest)?)).try_into().map_err(|_| OpenError::Malformed)?,
    };
    if take_sized(&mut rest)? != channel.as_str().as_bytes() {
        return Err(OpenError::Misaddressed);
    }
    let wrapped_key = take_sized(&mut rest)?.to_vec();
    let header = signed[..signed.len() - rest.len()].to_vec();
    Ok(Verified { terms, header, wrapped_key, ciphertext: rest.to_vec() })
}

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], OpenError> {
    let (field, tail) = rest.split_first_chunk().ok_or(OpenError::Malformed)?;
    *rest = tail;
    Ok(*field)
}

fn take_sized<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], OpenError> {
    let size = u16::from_be_bytes(take(rest)?);
    rest.split_off(..usize::from(size)).ok_or(OpenError::Malformed)
}

impl Verified {
    pub fn is_standing(&self) -> bool {
        self.header[0] == STANDING
    }

    pub fn open(&self, key: &OpeningKey, rng: &mut impl CryptoRng) -> Result<Instruction, OpenError> {
        let instruction = self.decrypt(key, rng)?;
        Ok(Instruction { created: self.terms.created, ttl: self.terms.ttl, ..instruction })
    }

    pub fn open_standing(&self, key: &OpeningKey, rng: &mut impl CryptoRng) -> Result<Standing, OpenError> {
        self.decrypt(key, rng)
    }

    fn decrypt<T: DeserializeOwned>(
        &self,
        key: &OpeningKey,
        rng: &mut impl CryptoRng,
    ) -> Result<T, OpenError> {
        let content_key = key
            .0
            .oaep_decrypt_with_rng::<Sha256, _>(rng, &self.wrapped_key)
            .map_err(|_| OpenError::WrongKey)?;
        let plaintext = ChaCha20Poly1305::new_from_slice(&content_key)
            .map_err(|_| OpenError::WrongKey)?
            .decrypt(&Nonce::default(), Payload { msg: &self.ciphertext, aad: &self.header })
            .map_err(|_| OpenError::WrongKey)?;
        serde_json::from_slice(&plaintext).map_err(|error| OpenError::Unsupported(error.to_string()))
    }
}
