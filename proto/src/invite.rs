//! Joining: the token that a CMS hands out, and the request that an agent answers it with.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rand::{CryptoRng, RngExt};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::keys::{Purpose, SealingKey, Signature, SigningKey, VerifyingKey};
use crate::text::MAX_SHORT_CHARS;
use crate::{Channel, Code, Invalid, Name};

const PREFIX: &str = "beckon1_";
const CHECK_BYTES: usize = 4;

/// Everything that an agent needs to join. `Display` writes it as a token.
#[derive(Clone, PartialEq, Eq)]
pub struct Invite {
    /// Separated by commas.
    pub display_urls: String,
    pub cms: VerifyingKey,
    secret: [u8; 16],
}

impl Invite {
    pub fn generate(display_urls: String, cms: VerifyingKey, rng: &mut impl CryptoRng) -> Self {
        Self { display_urls, cms, secret: rng.random() }
    }

    /// Names the invite to the relay, which can check a join with it but cannot make one.
    pub fn verifying_key(&self) -> VerifyingKey {
        self.signing_key().verifying_key()
    }

    fn signing_key(&self) -> SigningKey {
        SigningKey::from_secret(
            &Sha256::digest([b"beckon invite\0".as_slice(), &self.secret].concat()).into(),
        )
    }

    pub fn join(&self, name: Name, identity: VerifyingKey, sealing_key: SealingKey) -> Join {
        let key = self.signing_key();
        let signature = key.sign(Purpose::Join, &[&signed_part(&identity, &sealing_key, &name)]);
        Join { invite: key.verifying_key(), name, identity, sealing_key, signature, serial: None }
    }
}

impl fmt::Display for Invite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = [self.cms.0.as_slice(), &self.secret, self.display_urls.as_bytes()].concat();
        bytes.extend_from_slice(&Sha256::digest(&bytes)[..CHECK_BYTES]);
        write!(f, "{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Invite {
    type Err = Invalid;

    fn from_str(token: &str) -> Result<Self, Invalid> {
        // Mail and terminals break long lines, and a saved token may have remarks before it.
        let token: String = token.split_whitespace().collect();
        let encoded = token.split_once(PREFIX).map(|(_, encoded)| encoded).ok_or_else(|| {
            Invalid::new(format!(
                "that is not an invite token: those from `beckon invite` begin with {PREFIX}"
            ))
        })?;
        decode(encoded)
            .ok_or_else(|| Invalid::new("the invite token is cut short or mistyped; copy it again"))
    }
}

fn decode(encoded: &str) -> Option<Invite> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?;
    let (content, check) = bytes.split_last_chunk::<CHECK_BYTES>()?;
    let (cms, rest) = content.split_first_chunk()?;
    let (secret, url) = rest.split_first_chunk()?;
    let display_urls = String::from_utf8(url.to_vec()).ok()?;
    Sha256::digest(content).starts_with(check).then_some(Invite {
        display_urls,
        cms: VerifyingKey(*cms),
        secret: *secret,
    })
}

/// An agent's public keys and chosen name, vouched for by an invite.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Join {
    pub invite: VerifyingKey,
    pub name: Name,
    pub identity: VerifyingKey,
    pub sealing_key: SealingKey,
    pub signature: Signature,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<Serial>,
}

/// A device's serial number, signed by its agent, so that a relay cannot pass one device off as another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Serial {
    number: Code,
    identity: VerifyingKey,
    signature: Signature,
}

impl Serial {
    pub fn sign(identity: &SigningKey, number: Code) -> Self {
        let signature = identity.sign(Purpose::Serial, &[number.as_str().as_bytes()]);
        Self { number, identity: identity.verifying_key(), signature }
    }

    /// Nothing, unless the agent on this channel signed it.
    pub fn of(&self, channel: &Channel) -> Option<&Code> {
        let is_genuine = Channel::of_agent(&self.identity) == *channel
            && self.identity.signed(Purpose::Serial, &[self.number.as_str().as_bytes()], &self.signature);
        is_genuine.then_some(&self.number)
    }
}

impl Join {
    pub const USUAL_DIGITS: usize = 4;

    pub fn channel(&self) -> Channel {
        Channel::of_agent(&self.identity)
    }

    /// What it is called if its name is taken: that name, with this many digits of its key.
    pub fn other_name(&self, digits: usize) -> Name {
        let key = self.identity.to_string();
        let stem: String = self.name.as_str().chars().take(MAX_SHORT_CHARS - 1 - key.len()).collect();
        format!("{stem}-{}", &key[..digits.min(key.len())])
            .parse()
            .expect("it is a name with hex digits added")
    }

    /// Whether the holder of the invite's token made it, exactly so.
    pub fn is_genuine(&self) -> bool {
        let signed = signed_part(&self.identity, &self.sealing_key, &self.name);
        self.invite.signed(Purpose::Join, &[&signed], &self.signature)
    }
}

fn signed_part(identity: &VerifyingKey, sealing_key: &SealingKey, name: &Name) -> Vec<u8> {
    [identity.0.as_slice(), &sealing_key.fingerprint().0, name.as_str().as_bytes()].concat()
}
