//! What the agent keeps on disk: who it is, whom it obeys, and what it has been told.

mod ledger;

use std::path::{Path, PathBuf};

use anyhow::Result;
use beckon_host::store::{Format, Parsed};
use beckon_proto::keys::{OpeningKey, SigningKey, VerifyingKey};
use beckon_proto::{Channel, Name};
use rusqlite::{Connection, OptionalExtension, params};
use sha2::{Digest, Sha256};
use url::Url;

pub use ledger::{Admission, Entry, Lane, Report};

pub const FORMAT: Format = Format {
    name: "the agent's state",
    application_id: 0x4243_4b41,
    migrations: &[include_str!("v1.sql")],
    checked_bytes: u64::MAX,
};

pub fn path_in(state_dir: &Path) -> PathBuf {
    state_dir.join("agent.db")
}

#[derive(Clone)]
pub struct Identity {
    /// Proves the display to its relay, and gives it its channel.
    pub signing: SigningKey,
    pub opening: OpeningKey,
}

impl Identity {
    pub fn generate(rng: &mut impl rand::CryptoRng) -> Self {
        Self { signing: SigningKey::generate(rng), opening: OpeningKey::generate(rng) }
    }

    pub fn channel(&self) -> Channel {
        Channel::of_agent(&self.signing.verifying_key())
    }
}

/// Who the display is to a Xibo CMS. It shares nothing with [`Identity`], since Xibo's seal is the weaker.
pub struct XiboIdentity {
    pub hardware_key: String,
    pub channel: Channel,
    pub opening: OpeningKey,
}

pub struct Membership {
    pub name: Name,
    pub cms: VerifyingKey,
    pub display_url: Url,
}

pub struct Store {
    connection: Connection,
    /// How many instructions the ledger remembers.
    capacity: u32,
}

impl Store {
    /// Opens the state in `folder`. The first time, makes the display's keys.
    pub fn open(folder: &Path) -> Result<Self> {
        let connection = FORMAT.open(&path_in(folder))?;
        // A signage device has little memory to spare, and reads little twice.
        connection.execute_batch("PRAGMA cache_size = -128; PRAGMA wal_autocheckpoint = 100")?;
        Self::new(connection, ledger::CAPACITY, || Identity::generate(&mut rand::rng()))
    }

    pub fn new(
        connection: Connection,
        capacity: u32,
        first_identity: impl FnOnce() -> Identity,
    ) -> Result<Self> {
        if !connection.prepare("SELECT 1 FROM agent")?.exists([])? {
            let Identity { signing, opening } = first_identity();
            connection.execute(
                "INSERT OR IGNORE INTO agent (only_row, signing_key, opening_key) VALUES (1, ?, ?)",
                params![signing.secret(), opening.to_der()],
            )?;
        }
        Ok(Self { connection, capacity })
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    pub fn identity(&self) -> Result<Identity> {
        let (signing, opening): ([u8; 32], Vec<u8>) =
            self.connection
                .query_row("SELECT signing_key, opening_key FROM agent", [], |row| row.try_into())?;
        Ok(Identity { signing: SigningKey::from_secret(&signing), opening: OpeningKey::from_der(&opening)? })
    }

    /// Never replaced: a Xibo CMS keeps the first key that it is given, and does not say so.
    pub fn xibo_identity(&self) -> Result<XiboIdentity> {
        if !self.connection.prepare("SELECT 1 FROM agent WHERE xibo_key NOT NULL")?.exists([])? {
            self.connection.execute(
                "UPDATE agent SET xibo_key = ?",
                [OpeningKey::generate(&mut rand::rng()).to_der()],
            )?;
        }
        let der: Vec<u8> = self.connection.query_row("SELECT xibo_key FROM agent", [], |row| row.get(0))?;
        let secret = |purpose: &str| {
            hex::encode(&Sha256::new_with_prefix(purpose).chain_update(&der).finalize()[..16])
        };
        Ok(XiboIdentity {
            hardware_key: secret("hardware key"),
            channel: secret("channel").parse()?,
            opening: OpeningKey::from_der(&der)?,
        })
    }

    pub fn content_version(&self) -> rusqlite::Result<Option<u64>> {
        let version: Option<i64> =
            self.connection.query_row("SELECT content_version FROM agent", [], |row| row.get(0))?;
        Ok(version.map(i64::cast_unsigned))
    }

    pub fn last_command_succeeded(&self) -> rusqlite::Result<bool> {
        self.connection.query_row("SELECT last_command_succeeded FROM agent", [], |row| row.get(0))
    }

    pub fn membership(&self) -> Result<Option<Membership>> {
        let select = "SELECT name, cms_key, display_url FROM agent WHERE cms_key NOT NULL";
        let row = self.connection.query_row(select, [], |row| row.try_into()).optional()?;
        Ok(row.map(|(Parsed(name), cms, Parsed(display_url))| Membership {
            name,
            cms: VerifyingKey(cms),
            display_url,
        }))
    }

    pub fn set_membership(&self, Membership { name, cms, display_url }: &Membership) -> Result<()> {
        self.connection.execute(
            "UPDATE agent SET name = ?, cms_key = ?, display_url = ?",
            params![name.as_str(), cms.0, display_url.as_str()],
        )?;
        Ok(())
    }
}
