//! The CMS's keys and addresses.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use beckon_proto::api::Tag;
use beckon_proto::keys::SigningKey;
use beckon_proto::rotation::{Succession, Trust};
use beckon_proto::to_json;
use beckon_sys::address::Addresses;
use beckon_sys::store::{Json, Parsed};
use rusqlite::{OptionalExtension, params};
use sha2::{Digest, Sha256};

use super::Registry;

const SECRET_PREFIX: &str = "beckon-secret1_";

#[derive(Clone)]
pub struct Cms {
    pub key: SigningKey,
    pub id_secret: [u8; 32],
    pub chain: Vec<Succession>,
    pub relays: Addresses,
    pub token: Option<String>,
    pub display_urls: Addresses,
    pub is_shared: bool,
}

fn derive<const N: usize>(secret: &[u8], parts: &[&[u8]]) -> [u8; N] {
    let hash = parts.iter().fold(Sha256::new_with_prefix(secret), Sha256::chain_update).finalize();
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
    pub fn lasting<const N: usize>(&self, parts: &[&[u8]]) -> [u8; N] {
        derive(&self.id_secret, parts)
    }

    /// Bytes that change with the key, so that an old secret does not give them.
    pub fn current<const N: usize>(&self, parts: &[&[u8]]) -> [u8; N] {
        derive(&self.key.secret(), parts)
    }

    pub fn fleet(&self) -> Tag {
        Tag(self.lasting(&[b"fleet"]))
    }

    pub fn trust(&self) -> Trust {
        let mut trust = Trust::new(self.chain.first().map_or(self.key.verifying_key(), |link| link.old));
        self.chain.iter().for_each(|link| _ = trust.follow(link.clone()));
        trust
    }

    /// All that another home needs.
    pub fn to_secret(&self) -> String {
        let rest = to_json(&(&self.chain, self.relays.in_full(), &self.token, self.display_urls.in_full()));
        let bytes = [&self.key.secret(), &self.id_secret, rest.as_bytes()].concat();
        format!(
            "{SECRET_PREFIX}{}",
            BASE64_URL_SAFE_NO_PAD.encode([&bytes[..], &derive::<4>(&bytes, &[])].concat())
        )
    }

    pub fn from_secret(text: &str) -> Result<Self> {
        let text: String = text.split_whitespace().collect();
        let encoded =
            text.strip_prefix(SECRET_PREFIX).context("that is not a secret from `beckon key export`")?;
        let decode = || {
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?;
            let (content, _) =
                bytes.split_last_chunk::<4>().filter(|(content, check)| derive(content, &[]) == **check)?;
            let (key, rest) = content.split_first_chunk()?;
            let (id_secret, rest) = rest.split_first_chunk()?;
            let (chain, relays, token, display_urls): (_, String, _, String) =
                serde_json::from_slice(rest).ok()?;
            let (relays, display_urls) = (relays.parse().ok()?, display_urls.parse().ok()?);
            Some(Self {
                key: SigningKey::from_secret(key),
                id_secret: *id_secret,
                chain,
                relays,
                token,
                display_urls,
                is_shared: true,
            })
        };
        decode().context("the secret is cut short or mistyped; copy it again")
    }
}

impl Registry {
    pub fn cms(&self) -> Result<Option<Cms>> {
        let select = "SELECT signing_key, id_secret, chain, relays, token, display_urls, is_shared FROM cms";
        let row = self.0.query_row(select, [], |row| row.try_into()).optional()?;
        Ok(row.map(
            |(key, id_secret, Json(chain), Parsed(relays), token, Parsed(display_urls), is_shared)| Cms {
                key: SigningKey::from_secret(&key),
                id_secret,
                chain,
                relays,
                token,
                display_urls,
                is_shared,
            },
        ))
    }

    /// A key that is already there gives way only to one that is further along the same chain.
    pub fn save_cms(&mut self, cms: &Cms) -> Result<()> {
        let transaction = self.0.transaction()?;
        transaction.execute(
            "INSERT INTO cms (only_row, signing_key, id_secret, chain, relays, token, display_urls, is_shared)
             VALUES (1, ?1, ?2, ?3, ?4, ?5, ?6, ?7)
             ON CONFLICT DO UPDATE SET relays = ?4, token = ?5, display_urls = ?6, is_shared = is_shared OR ?7",
            params![
                cms.key.secret(),
                cms.id_secret,
                Json(&cms.chain),
                cms.relays.in_full(),
                cms.token,
                cms.display_urls.in_full(),
                cms.is_shared
            ],
        )?;
        let has_new_key = transaction.execute(
            "UPDATE cms SET signing_key = ?1, chain = ?2, read_through = 0, book_born = 0, next_key = NULL, next_link = NULL
             WHERE id_secret = ?3 AND json_array_length(chain) < json_array_length(?2)",
            params![cms.key.secret(), Json(&cms.chain), cms.id_secret],
        )? > 0;
        if has_new_key {
            // The new key has a new book.
            transaction.execute("UPDATE shared SET changes = changes + 1", [])?;
        }
        Ok(transaction.commit()?)
    }

    pub fn working_relay(&self) -> Result<String> {
        Ok(self.0.query_row("SELECT working_relay FROM cms", [], |row| row.get(0))?)
    }

    pub fn set_working_relay(&self, address: &str) -> Result<()> {
        if self.working_relay()? != address {
            self.0.execute("UPDATE cms SET working_relay = ?", [address])?;
        }
        Ok(())
    }

    /// The key that is to follow is on disk before the relay hears of it.
    pub fn begin_rotation(&self, key: &SigningKey, link: &Succession) -> Result<()> {
        let update = "UPDATE cms SET next_key = ?, next_link = ? WHERE next_key IS NULL";
        ensure!(
            self.0.execute(update, params![key.secret(), Json(link)])? > 0,
            "another process is replacing the key"
        );
        Ok(())
    }

    pub fn pending_rotation(&self) -> Result<Option<(SigningKey, Succession)>> {
        let row =
            self.0.query_row("SELECT next_key, next_link FROM cms WHERE next_key NOT NULL", [], |row| {
                row.try_into()
            });
        Ok(row.optional()?.map(|(key, Json(link))| (SigningKey::from_secret(&key), link)))
    }

    pub fn abandon_rotation(&self) -> Result<()> {
        Ok(self.0.execute_batch("UPDATE cms SET next_key = NULL, next_link = NULL")?)
    }
}
