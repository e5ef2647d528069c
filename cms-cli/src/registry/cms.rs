//! The CMS's keys and addresses.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use beckon_proto::MessageId;
use beckon_proto::api::{SlotHolder, Tag};
use beckon_proto::keys::SigningKey;
use beckon_proto::returned_file::FileKey;
use beckon_proto::rotation::{Succession, Trust};
use beckon_proto::{Channel, to_json};
use beckon_sys::address::Addresses;
use sha2::{Digest, Sha256};

const SECRET_PREFIX: &str = "beckon-secret1_";

/// Who a fleet's homes are to its displays. `chain` leads from the fleet's first key to `key`, and
/// `id_secret` never changes.
#[derive(Clone)]
pub struct Cms {
    pub key: SigningKey,
    pub id_secret: [u8; 32],
    pub chain: Vec<Succession>,
    pub relays: Addresses,
    pub token: Option<String>,
    pub display_urls: Addresses,
    /// Whether the fleet may have other homes.
    pub is_shared: bool,
}

fn derive<const N: usize>(secret: &[u8], parts: &[&[u8]]) -> [u8; N] {
    let mut hasher = Sha256::new_with_prefix(secret);
    for part in parts {
        hasher.update(part);
    }
    let hash = hasher.finalize();
    std::array::from_fn(|index| hash[index])
}

impl Cms {
    pub fn generate(relays: Addresses, token: Option<String>, display_urls: Addresses) -> Self {
        let key = SigningKey::generate(&mut rand::rng());
        Self {
            key,
            id_secret: rand::random(),
            chain: Vec::new(),
            relays,
            token,
            display_urls,
            is_shared: false,
        }
    }

    /// Bytes that are the same in each of the fleet's homes, and for all time.
    pub fn derive_lasting<const N: usize>(&self, parts: &[&[u8]]) -> [u8; N] {
        derive(&self.id_secret, parts)
    }

    /// Bytes that change with the key, so that an old secret does not give them.
    pub fn derive_current<const N: usize>(&self, parts: &[&[u8]]) -> [u8; N] {
        derive(&self.key.secret(), parts)
    }

    pub fn fleet(&self) -> Tag {
        Tag(self.derive_lasting(&[b"fleet"]))
    }

    /// Where on the relay the fleet's homes leave their records. Each key has its own.
    pub fn sync_namespace(&self) -> Tag {
        Tag(self.derive_current(&[b"book"]))
    }

    /// It changes with the key, so that the thief of a revoked one reads no later file.
    pub fn file_key(&self, message: MessageId) -> FileKey {
        FileKey(self.derive_current(&[b"file", &message.0]))
    }

    /// What the relay keeps the slots of the display with this subject under.
    pub fn slot_holder(&self, channel: Channel, subject: &[u8]) -> SlotHolder {
        SlotHolder { channel, display: Tag(self.derive_lasting(&[b"slots", subject])) }
    }

    pub fn trust(&self) -> Trust {
        let first_key = self.chain.first().map_or(self.key.verifying_key(), |link| link.old);
        let mut trust = Trust::new(first_key);
        for link in &self.chain {
            _ = trust.follow(link.clone());
        }
        trust
    }

    /// All that another home needs.
    pub fn to_secret(&self) -> String {
        let rest = to_json(&(&self.chain, self.relays.in_full(), &self.token, self.display_urls.in_full()));
        let mut bytes = [&self.key.secret(), &self.id_secret, rest.as_bytes()].concat();
        let checksum: [u8; 4] = derive(&bytes, &[]);
        bytes.extend(checksum);
        format!("{SECRET_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }

    pub fn from_secret(text: &str) -> Result<Self> {
        let text: String = text.split_whitespace().collect();
        let encoded =
            text.strip_prefix(SECRET_PREFIX).context("that is not a secret from `beckon key export`")?;
        Self::decode(encoded).context("the secret is cut short or mistyped; copy it again")
    }

    fn decode(encoded: &str) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?;
        let (content, checksum) = bytes.split_last_chunk::<4>()?;
        if derive(content, &[]) != *checksum {
            return None;
        }
        let (key, rest) = content.split_first_chunk()?;
        let (id_secret, rest) = rest.split_first_chunk()?;
        let (chain, relays, token, display_urls): (_, String, _, String) =
            serde_json::from_slice(rest).ok()?;
        Some(Self {
            key: SigningKey::from_secret(key),
            id_secret: *id_secret,
            chain,
            relays: relays.parse().ok()?,
            token,
            display_urls: display_urls.parse().ok()?,
            is_shared: true,
        })
    }
}
