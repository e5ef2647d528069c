//! Sealing a sync record, so that only a home with the CMS's current key can read or make one.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use beckon_proto::api::{SharedRecord, Tag};
use beckon_proto::to_json;
use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};

use crate::registry::{Cms, SyncRecord};

const NONCE_BYTES: usize = 24;

fn cipher(cms: &Cms) -> XChaCha20Poly1305 {
    XChaCha20Poly1305::new(&cms.derive_current::<32>(&[b"records"]).into())
}

pub fn seal(cms: &Cms, record: &SyncRecord) -> Result<SharedRecord> {
    let nonce: [u8; NONCE_BYTES] = rand::random();
    let json = to_json(record);
    let sealed = cipher(cms).encrypt(&nonce.into(), json.as_bytes()).ok().context("a record is too large")?;
    Ok(SharedRecord {
        key: Tag(cms.derive_current(&[b"record", &record.subject])),
        sealed: BASE64_STANDARD.encode([&nonce[..], &sealed].concat()),
    })
}

/// Nothing, for a record that is forged or that this release cannot read.
pub fn open(cms: &Cms, shared: &SharedRecord) -> Option<SyncRecord> {
    let bytes = BASE64_STANDARD.decode(&shared.sealed).ok()?;
    let (nonce, sealed) = bytes.split_first_chunk::<NONCE_BYTES>()?;
    let json = cipher(cms).decrypt(&(*nonce).into(), sealed).ok()?;
    serde_json::from_slice(&json).ok()
}
