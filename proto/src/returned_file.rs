//! A file that an agent returns for an instruction. Only the instruction's sender can read it.

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use rand::{CryptoRng, RngExt};
use serde::{Deserialize, Serialize};

use crate::MessageId;
use crate::id::hex_bytes;

pub const MAX_FILE_BYTES: usize = 4 << 20;
const NONCE_BYTES: usize = 24;
const TAG_BYTES: usize = 16;
const MAX_ENCRYPTED_BYTES: usize = NONCE_BYTES + MAX_FILE_BYTES + TAG_BYTES;

hex_bytes!(
    /// It travels under the instruction's seal.
    FileKey, 32, "a file's key"
);

impl FileKey {
    /// The nonce is random, since a harmless instruction may run twice.
    pub fn encrypt(&self, file: &[u8], rng: &mut impl CryptoRng) -> Vec<u8> {
        let nonce: [u8; NONCE_BYTES] = rng.random();
        let ciphertext = self.cipher().encrypt(&nonce.into(), file).expect("a file is far below the limit");
        [&nonce[..], &ciphertext].concat()
    }

    /// Nothing, unless it is whole and is for this key.
    pub fn decrypt(&self, encrypted: &[u8]) -> Option<Vec<u8>> {
        let (nonce, ciphertext) = encrypted.split_first_chunk::<NONCE_BYTES>()?;
        self.cipher().decrypt(&(*nonce).into(), ciphertext).ok()
    }

    fn cipher(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new(&self.0.into())
    }
}

/// Some of the encrypted file for the message `id`. The whole has `size` bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilePart {
    pub id: MessageId,
    pub size: u32,
    pub offset: u32,
    #[serde(with = "in_base64")]
    pub data: Vec<u8>,
}

impl FilePart {
    /// An agent has one part on its way at a time, so this is the most that a receipt waits behind.
    pub const UPLOAD_BYTES: usize = 16 * 1024;

    /// As an agent cuts it.
    pub fn of(id: MessageId, encrypted: &[u8], offset: u32) -> Self {
        let data = encrypted.iter().skip(offset as usize).take(Self::UPLOAD_BYTES).copied().collect();
        Self { id, size: encrypted.len() as u32, offset, data }
    }

    /// Whether [`Self::of`] could have made it.
    pub fn is_well_cut(&self) -> bool {
        let (size, offset) = (self.size as usize, self.offset as usize);
        size <= MAX_ENCRYPTED_BYTES
            && offset < size
            && self.data.len() == Self::UPLOAD_BYTES.min(size - offset)
    }
}

mod in_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
