//! Ed25519 keys, which sign, and RSA keys, to which instructions are sealed.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ed25519_dalek::Signer;
use rand::{CryptoRng, RngExt};
use rsa::pkcs1::DecodeRsaPublicKey;
use rsa::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey};
use rsa::traits::PublicKeyParts;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};

use crate::Invalid;
use crate::id::hex_bytes;

hex_bytes!(
    /// The public half of a [`SigningKey`].
    VerifyingKey, 32, "a verifying key"
);

hex_bytes!(Signature, 64, "a signature");

hex_bytes!(
    /// The SHA-256 of a [`SealingKey`].
    Fingerprint, 32, "a fingerprint"
);

/// What a signature is for. It is signed too, so that none can stand in for another.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Seal,
    Link,
    Join,
    Manifest,
    Series,
    Succession,
    RekeyOrder,
    Rekeyed,
    Serial,
}

impl Purpose {
    fn with(self, parts: &[&[u8]]) -> Vec<u8> {
        let label: &[u8] = match self {
            Self::Seal => b"beckon seal\0",
            Self::Link => b"beckon link\0",
            Self::Join => b"beckon join\0",
            Self::Manifest => b"beckon manifest\0",
            Self::Series => b"beckon series\0",
            Self::Succession => b"beckon succession\0",
            Self::RekeyOrder => b"beckon rekey\0",
            Self::Rekeyed => b"beckon rekeyed\0",
            Self::Serial => b"beckon serial\0",
        };
        [label, &parts.concat()].concat()
    }
}

#[derive(Clone)]
pub struct SigningKey(ed25519_dalek::SigningKey);

impl SigningKey {
    pub fn generate(rng: &mut impl CryptoRng) -> Self {
        Self::from_secret(&rng.random())
    }

    pub fn from_secret(secret: &[u8; 32]) -> Self {
        Self(ed25519_dalek::SigningKey::from_bytes(secret))
    }

    pub fn secret(&self) -> [u8; 32] {
        self.0.to_bytes()
    }

    pub fn verifying_key(&self) -> VerifyingKey {
        VerifyingKey(self.0.verifying_key().to_bytes())
    }

    pub(crate) fn sign(&self, purpose: Purpose, parts: &[&[u8]]) -> Signature {
        Signature(self.0.sign(&purpose.with(parts)).to_bytes())
    }
}

impl VerifyingKey {
    pub(crate) fn signed(&self, purpose: Purpose, parts: &[&[u8]], signature: &Signature) -> bool {
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        ed25519_dalek::VerifyingKey::from_bytes(&self.0)
            .is_ok_and(|key| key.verify_strict(&purpose.with(parts), &signature).is_ok())
    }
}

/// A display's public RSA key, of 1024 to 8192 bits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SealingKey(pub(crate) rsa::PublicKey);

impl SealingKey {
    /// Reads PEM of either kind, or the bare base64 of either.
    ///
    /// The PEM label is not trusted: a Xibo CMS puts `PUBLIC KEY` around whatever it was given.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        if text.contains("PRIVATE KEY") {
            return Err(Invalid::new("that is a private key; give the display's public key"));
        }
        if text.contains("CERTIFICATE") {
            return Err(Invalid::new("that is a certificate; give the display's public key"));
        }
        if text.trim().is_empty() {
            return Err(Invalid::new("the public key is empty"));
        }
        // Keys are often copied out of JSON, escapes and all.
        let text = text.replace("\\n", "").replace("\\r", "").replace("\\/", "/");
        let mut pieces = text.split("-----").skip_while(|piece| !piece.starts_with("BEGIN"));
        let armoured = pieces.find(|piece| !piece.starts_with("BEGIN") && !piece.trim().is_empty());
        let base64: String =
            armoured.unwrap_or(&text).trim_start_matches('\u{feff}').split_whitespace().collect();
        let der = BASE64_STANDARD
            .decode(base64)
            .map_err(|_| Invalid::new("the public key is neither PEM nor base64, or is cut short"))?;
        Self::from_der(&der)
    }

    pub fn from_der(der: &[u8]) -> Result<Self, Invalid> {
        rsa::PublicKey::from_public_key_der(der)
            .or_else(|_| rsa::PublicKey::from_pkcs1_der(der))
            .map(Self)
            .map_err(|_| Invalid::new("the public key is not a whole RSA key of 1024 to 8192 bits"))
    }

    /// As SubjectPublicKeyInfo.
    pub fn to_der(&self) -> Vec<u8> {
        self.0.to_public_key_der().expect("a checked key has an encoding").into_vec()
    }

    pub fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(self.to_der())
    }

    /// As SubjectPublicKeyInfo, the only form that a Xibo CMS stores unharmed.
    pub fn to_pem(&self) -> String {
        let base64 = self.to_base64();
        let lines: Vec<_> = base64.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
        format!("-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n", lines.join("\n"))
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(Sha256::digest(self.to_der()).into())
    }

    pub fn bits(&self) -> u32 {
        self.0.n().bit_width_vartime()
    }
}

impl Serialize for SealingKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_base64())
    }
}

impl<'de> Deserialize<'de> for SealingKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// A display's private RSA key.
#[derive(Clone)]
pub struct OpeningKey(pub(crate) rsa::PrivateKey);

impl OpeningKey {
    pub fn generate(rng: &mut impl CryptoRng) -> Self {
        Self(rsa::PrivateKey::new(rng, 2048).expect("2048 bits is a supported size"))
    }

    /// From PKCS#8.
    pub fn from_der(der: &[u8]) -> Result<Self, Invalid> {
        rsa::PrivateKey::from_pkcs8_der(der).map(Self).map_err(|_| Invalid::new("the private key is damaged"))
    }

    pub fn to_der(&self) -> Vec<u8> {
        self.0.to_pkcs8_der().expect("a checked key has an encoding").as_bytes().to_vec()
    }

    pub fn sealing_key(&self) -> SealingKey {
        SealingKey(self.0.to_public_key())
    }
}
