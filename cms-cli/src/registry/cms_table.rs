//! Storing the CMS's keys and addresses, and a rotation that has begun.

use anyhow::{Result, ensure};
use beckon_proto::keys::SigningKey;
use beckon_proto::rotation::Succession;
use beckon_sys::store::{Json, Parsed};
use rusqlite::{OptionalExtension, params};

use super::Registry;
use super::cms::Cms;

impl Registry {
    pub fn cms(&self) -> Result<Option<Cms>> {
        let select = "SELECT signing_key, id_secret, chain, relays, token, display_urls, is_shared FROM cms";
        let row = self.connection.query_row(select, [], |row| row.try_into()).optional()?;
        let Some(row) = row else { return Ok(None) };
        let (key, id_secret, Json(chain), Parsed(relays), token, Parsed(display_urls), is_shared) = row;
        let key = SigningKey::from_secret(&key);
        Ok(Some(Cms { key, id_secret, chain, relays, token, display_urls, is_shared }))
    }

    /// A key that is already there gives way only to one that is further along the same chain.
    pub fn save_cms(&mut self, cms: &Cms) -> Result<()> {
        let transaction = self.connection.transaction()?;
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
        // A new key has a new sync namespace. As after a loss, the home reads that before it fills in what is missing.
        transaction.execute(
            "UPDATE cms SET signing_key = ?1, chain = ?2, read_through = 0, book_born = 0, next_key = NULL, next_link = NULL,
             must_retell = 1, review_at = 0 WHERE id_secret = ?3 AND json_array_length(chain) < json_array_length(?2)",
            params![cms.key.secret(), Json(&cms.chain), cms.id_secret],
        )?;
        Ok(transaction.commit()?)
    }

    pub fn working_relay(&self) -> Result<String> {
        Ok(self.connection.query_row("SELECT working_relay FROM cms", [], |row| row.get(0))?)
    }

    pub fn set_working_relay(&self, address: &str) -> Result<()> {
        if self.working_relay()? != address {
            self.connection.execute("UPDATE cms SET working_relay = ?", [address])?;
        }
        Ok(())
    }

    /// The key that is to follow is on disk before the relay hears of it.
    pub fn begin_rotation(&self, key: &SigningKey, link: &Succession) -> Result<()> {
        let update = "UPDATE cms SET next_key = ?, next_link = ? WHERE next_key IS NULL";
        let updated = self.connection.execute(update, params![key.secret(), Json(link)])?;
        ensure!(updated > 0, "another process is replacing the key");
        Ok(())
    }

    pub fn pending_rotation(&self) -> Result<Option<(SigningKey, Succession)>> {
        let select = "SELECT next_key, next_link FROM cms WHERE next_key NOT NULL";
        let row = self.connection.query_row(select, [], |row| row.try_into()).optional()?;
        Ok(row.map(|(key, Json(link))| (SigningKey::from_secret(&key), link)))
    }

    pub fn abandon_rotation(&self) -> Result<()> {
        Ok(self.connection.execute_batch("UPDATE cms SET next_key = NULL, next_link = NULL")?)
    }
}
