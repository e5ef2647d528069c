//! Xibo's seal: PHP's `openssl_seal` with RC4. It hides an instruction but proves nothing about it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rand::{CryptoRng, RngExt};
use rc4::{KeyInit, Rc4, StreamCipher};

use super::SealError;
use crate::keys::{OpeningKey, SealingKey};
use crate::{Body, Instruction, to_json};

/// The `key` of a message that has no seal.
pub const UNSEALED: &str = "none";

pub struct Opened {
    pub instruction: Instruction,
    /// Unique to one sealing, and the one part that cannot be altered: the key for a replay ledger.
    pub stream_key: [u8; 16],
}

/// Says nothing more, since telling failures apart would help an attack on the RSA padding.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the message cannot be unsealed")]
pub struct Unopenable;

pub fn seal(instruction: &Instruction, to: &SealingKey, rng: &mut impl CryptoRng) -> Result<Body, SealError> {
    let stream_key = rng.random();
    let wrapped = to.0.pkcs1v15_encrypt_with_rng(rng, &stream_key as &[u8; 16])?;
    let ciphertext = rc4(&stream_key, to_json(instruction).into_bytes());
    Ok(Body { key: BASE64_STANDARD.encode(wrapped), message: BASE64_STANDARD.encode(ciphertext) })
}

/// The form for a stock WebSocket player, which takes no seal at all.
pub fn unsealed(instruction: &Instruction) -> Body {
    Body { key: UNSEALED.into(), message: to_json(instruction) }
}

pub fn open(body: &Body, key: &OpeningKey, rng: &mut impl CryptoRng) -> Result<Opened, Unopenable> {
    let wrapped = BASE64_STANDARD.decode(&body.key).map_err(|_| Unopenable)?;
    let ciphertext = BASE64_STANDARD.decode(&body.message).map_err(|_| Unopenable)?;
    let unwrapped = key.0.pkcs1v15_decrypt_with_rng(rng, &wrapped).map_err(|_| Unopenable)?;
    let stream_key = unwrapped.try_into().map_err(|_| Unopenable)?;
    let instruction = serde_json::from_slice(&rc4(&stream_key, ciphertext)).map_err(|_| Unopenable)?;
    Ok(Opened { instruction, stream_key })
}

fn rc4(key: &[u8; 16], mut bytes: Vec<u8>) -> Vec<u8> {
    Rc4::new_from_slice(key).expect("RC4 takes 16-byte keys").apply_keystream(&mut bytes);
    bytes
}
