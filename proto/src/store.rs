//! What a store holds, and where. A store is a folder on any web server, and no file in it ever changes.

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use serde::{Deserialize, Serialize};

use crate::id::hex_bytes;
use crate::manifest::Sha256;
use crate::{Code, Name};

/// The folder of the releases' manifests.
pub const MANIFESTS: &str = "releases";
/// A pushed configuration, before it is encrypted.
pub const MAX_CONFIG_BYTES: usize = 256 * 1024;
/// Each key encrypts only one text.
const NONCE: [u8; 24] = [0; 24];

pub fn file_path(hash: Sha256) -> String {
    format!("files/{hash:.2}/{hash}")
}

/// `hash` is its [`Manifest::content_hash`](crate::manifest::Manifest::content_hash).
pub fn manifest_path(hash: Sha256) -> String {
    format!("{MANIFESTS}/{hash}.json")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub name: Name,
    /// Of its list of files. The seal vouches for this, so a release outlasts a change of the CMS's key.
    pub hash: Sha256,
}

/// The releases on a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldReleases {
    /// The one in the library.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<Name>,
    /// The last before it that the player took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Name>,
}

hex_bytes!(
    /// It must differ for each text.
    ConfigKey, 32, "a configuration's key"
);

/// A configuration may hold secrets and a store may be public, so the store has it encrypted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PushedConfig {
    /// What operators see it called.
    pub label: Code,
    /// Of the encrypted file.
    pub hash: Sha256,
    pub key: ConfigKey,
}

impl PushedConfig {
    /// Also returns the file for the store.
    pub fn encrypt(label: Code, text: &str, key: ConfigKey) -> (Self, Vec<u8>) {
        let file =
            cipher(key).encrypt(&NONCE.into(), text.as_bytes()).expect("a text is far below the limit");
        (Self { label, hash: Sha256::of(&file), key }, file)
    }

    /// Nothing, unless it is the right file.
    pub fn decrypt(&self, file: &[u8]) -> Option<String> {
        if Sha256::of(file) != self.hash {
            return None;
        }
        String::from_utf8(cipher(self.key).decrypt(&NONCE.into(), file).ok()?).ok()
    }

    pub fn is_of(&self, text: &str) -> bool {
        Self::encrypt(self.label.clone(), text, self.key).0 == *self
    }

    pub fn path(&self) -> String {
        format!("configs/{}", self.hash)
    }
}

fn cipher(key: ConfigKey) -> XChaCha20Poly1305 {
    XChaCha20Poly1305::new(&key.0.into())
}
