//! A signed list of the files that a display should have.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::Digest;

use crate::id::hex_bytes;
use crate::keys::{Purpose, Signature, SigningKey, VerifyingKey};
use crate::rotation::Trust;
use crate::text::printable;
use crate::{Invalid, Timestamp, to_json};

const FORMAT: u32 = 1;
/// What a manifest is called, where it is published and in a library.
pub const FILE_NAME: &str = "manifest.json";
pub const MAX_BYTES: u64 = 64 << 20;

hex_bytes!(Sha256, 32, "a SHA-256 hash");
hex_bytes!(
    /// Shared by the manifests that were published one after another in one folder.
    Series, 16, "a series"
);

impl Sha256 {
    pub fn of(bytes: &[u8]) -> Self {
        Self(sha2::Sha256::digest(bytes).into())
    }
}

/// A path that stays inside the folder that it is joined to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct FileName(String);

impl FileName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The folders that it is in, outermost first.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        self.0.match_indices('/').map(|(end, _)| &self.0[..end])
    }
}

impl TryFrom<String> for FileName {
    type Error = Invalid;

    fn try_from(name: String) -> Result<Self, Invalid> {
        // Leaving out hidden names also rules out `..`, and the library's own folder.
        let flaw = if name.split('/').any(|part| part.is_empty() || part.starts_with('.')) {
            "is empty, begins with a dot or a slash, or has a part that does"
        } else if name.chars().any(|letter| letter.is_control() || letter == '\\') {
            "holds a backslash or a control character"
        } else if name.len() > 1024 || name.split('/').any(|part| part.len() > 255) {
            "is over 1024 bytes, or has a part of over 255"
        } else {
            return Ok(Self(name));
        };
        Err(Invalid::new(format!("the file name \"{}\" {flaw}", printable(&name))))
    }
}

impl std::str::FromStr for FileName {
    type Err = Invalid;

    fn from_str(name: &str) -> Result<Self, Invalid> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    pub name: FileName,
    pub size: u64,
    pub sha256: Sha256,
    /// Only in a release.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub executable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    /// A display refuses one that is lower than what it has.
    pub version: u64,
    pub series: Option<Series>,
    pub files: Vec<File>,
}

#[derive(Serialize, Deserialize)]
struct Signed<F> {
    format: u32,
    version: u64,
    signature: Signature,
    #[serde(skip_serializing_if = "Option::is_none")]
    series: Option<SignedSeries>,
    files: F,
}

/// It has a signature of its own, so that an agent that knows nothing of it can still check the rest.
#[derive(Serialize, Deserialize)]
struct SignedSeries {
    id: Series,
    signature: Signature,
}

impl Manifest {
    /// Releases have no order, so all of their manifests have this version.
    pub const RELEASE_VERSION: u64 = 0;

    /// The same for the same files, whoever signed them and when.
    pub fn content_hash(&self) -> Sha256 {
        Sha256::of(&self.listing())
    }

    /// Nothing, unless it lists the files that `hash` stands for.
    pub fn with_hash(json: &[u8], hash: Sha256) -> Option<Self> {
        Self::unverified(json).ok().filter(|manifest| manifest.content_hash() == hash)
    }

    pub fn sign(&self, cms: &SigningKey) -> String {
        let signed_part = self.signed_part();
        let signature = cms.sign(Purpose::Manifest, &[&signed_part]);
        let series = self
            .series
            .map(|id| SignedSeries { id, signature: cms.sign(Purpose::Series, &[&id.0, &signed_part]) });
        to_json(&Signed { format: FORMAT, version: self.version, signature, series, files: &self.files })
    }

    /// A version is the time of publishing in seconds, or a few more after several in a row.
    pub fn verify_with(json: &[u8], trust: &Trust) -> Result<Self, Invalid> {
        let published =
            |manifest: &Self| Timestamp(0) + Duration::from_secs(manifest.version.saturating_sub(60));
        trust.vouches(|cms| Self::verify(json, cms).map(|manifest| (published(&manifest), manifest)))
    }

    fn verify(json: &[u8], cms: &VerifyingKey) -> Result<Self, Invalid> {
        let (manifest, signature, series) = Self::read(json)?;
        let signed_part = manifest.signed_part();
        let is_of_series =
            |SignedSeries { id, signature }| cms.signed(Purpose::Series, &[&id.0, &signed_part], &signature);
        if !cms.signed(Purpose::Manifest, &[&signed_part], &signature) || !series.is_none_or(is_of_series) {
            return Err(Invalid::new(
                "it is altered, or is not signed by a key that this fleet honours; after a change of key, publish again",
            ));
        }
        let mut names = BTreeSet::from([FILE_NAME]);
        let repeated = manifest.files.iter().find(|file| !names.insert(file.name.as_str()));
        match repeated.or_else(|| {
            manifest.files.iter().find(|file| file.name.folders().any(|folder| names.contains(folder)))
        }) {
            Some(file) => Err(Invalid::new(format!("the name {} clashes with another", file.name))),
            None => Ok(manifest),
        }
    }

    /// A manifest, whoever signed it.
    pub fn unverified(json: &[u8]) -> Result<Self, Invalid> {
        Ok(Self::read(json)?.0)
    }

    fn read(json: &[u8]) -> Result<(Self, Signature, Option<SignedSeries>), Invalid> {
        match serde_json::from_slice(json) {
            Ok(Signed { format: FORMAT, version, signature, series, files }) => Ok((
                Self { version, series: series.as_ref().map(|series| series.id), files },
                signature,
                series,
            )),
            Ok(Signed { format, .. }) => {
                Err(Invalid::new(format!("it has format {format}, and this release reads {FORMAT}")))
            }
            Err(error) => Err(Invalid::new(format!("it is not a manifest from `beckon publish`: {error}"))),
        }
    }

    fn signed_part(&self) -> Vec<u8> {
        [&self.version.to_be_bytes()[..], &self.listing()].concat()
    }

    /// No name holds a control character, so the byte after a name also ends it.
    fn listing(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for File { name, size, sha256, executable } in &self.files {
            bytes.extend(sha256.0);
            bytes.extend(size.to_be_bytes());
            bytes.extend(name.0.as_bytes());
            bytes.push(u8::from(*executable));
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_can_leave_its_folder() {
        for name in
            ["", "/etc/passwd", "../x", "a/../../x", "a//b", "a/", ".beckon/library.db", "a\\..\\b", "a\0b"]
        {
            assert!(name.parse::<FileName>().is_err(), "{name:?}");
        }
        assert!("menus/déjeuner #1 (50%)?/メニュー..png".parse::<FileName>().is_ok());
    }
}
