//! What the agent keeps on disk: who it is, whom it obeys, and what it has been told.

mod ledger;
mod reserve;
mod slots;

use std::path::{Path, PathBuf};

use anyhow::Result;
use beckon_link::error::LinkError;
use beckon_proto::invite::Join;
use beckon_proto::keys::{OpeningKey, SigningKey};
use beckon_proto::rotation::Trust;
use beckon_proto::{Channel, Name};
use beckon_sys::address::Addresses;
use beckon_sys::store::{Format, Json, Parsed};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::hardware::Hardware;

pub use ledger::{Admission, Lane, LedgerEntry, Report, VERSION};
pub use reserve::keep_room;
pub use slots::{SlotAdmission, StoredSlot};

pub const FORMAT: Format = Format {
    name: "the agent's state",
    application_id: 0x4243_4b41,
    migrations: &[include_str!("v1.sql"), include_str!("v2.sql")],
    checked_bytes: u64::MAX,
};

const LEDGER_CAPACITY: u32 = 100_000;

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

#[derive(Serialize, Deserialize)]
pub struct XiboRegistration {
    pub name: Name,
    pub relay: Option<String>,
}

pub struct Membership {
    pub name: Name,
    pub trust: Trust,
    pub display_urls: Addresses,
}

/// The agent's database. A method that writes has committed by the time that it returns.
///
/// An instruction goes through [`Self::admit`], [`Self::mark_started`] and [`Self::finish`]. Its result then
/// stays among the [`Self::reports`] until [`Self::forget_report`].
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
        Self::new(connection, LEDGER_CAPACITY, || Identity::generate(&mut rand::rng()))
    }

    pub fn new(
        connection: Connection,
        capacity: u32,
        first_identity: impl FnOnce() -> Identity,
    ) -> Result<Self> {
        if !connection.prepare("SELECT 1 FROM agent")?.exists([])? {
            insert_identity(&connection, &first_identity())?;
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

    /// Makes a write that changes nothing.
    pub fn probe(&self) -> rusqlite::Result<()> {
        self.connection.pragma_update(None, "application_id", FORMAT.application_id)
    }

    pub fn xibo_registration(&self) -> rusqlite::Result<Option<XiboRegistration>> {
        self.json("xibo_registration")
    }

    pub fn set_xibo_registration(&self, registration: &XiboRegistration) -> rusqlite::Result<()> {
        self.set_json("xibo_registration", Some(registration))
    }

    pub fn relay_ahead_ms(&self) -> rusqlite::Result<i64> {
        self.connection.query_row("SELECT relay_ahead_ms FROM agent", [], |row| row.get(0))
    }

    /// Writes only a change that would show.
    pub fn set_relay_ahead_ms(&self, ahead_ms: i64) -> rusqlite::Result<()> {
        let update = "UPDATE agent SET relay_ahead_ms = ?1 WHERE abs(relay_ahead_ms - ?1) > 500";
        self.connection.execute(update, [ahead_ms]).map(drop)
    }

    /// Empty if there is none.
    pub fn pushed_config(&self) -> rusqlite::Result<String> {
        self.connection.query_row("SELECT pushed_config FROM agent", [], |row| row.get(0))
    }

    pub fn set_pushed_config(&self, text: &str) -> rusqlite::Result<()> {
        self.connection.execute("UPDATE agent SET pushed_config = ?", [text]).map(drop)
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
        let select = "SELECT name, trust, display_urls FROM agent WHERE trust NOT NULL";
        let row = self.connection.query_row(select, [], |row| row.try_into()).optional()?;
        Ok(row.map(|(Parsed(name), Json(trust), Parsed(display_urls))| Membership {
            name,
            trust,
            display_urls,
        }))
    }

    /// With another identity than before, the display starts afresh: the rest of the state was not its own.
    pub(crate) fn become_display(
        &self,
        identity: &Identity,
        membership: Option<&Membership>,
        hardware: &Hardware,
    ) -> Result<()> {
        let transaction = self.connection.unchecked_transaction()?;
        if identity.channel() != self.identity()?.channel() {
            transaction.execute_batch(
                "DELETE FROM ledger; DELETE FROM reports; DELETE FROM slots; DELETE FROM agent",
            )?;
            insert_identity(&transaction, identity)?;
        }
        let name = membership.map(|member| member.name.as_str());
        let trust = membership.map(|member| Json(&member.trust));
        let urls = membership.map(|member| member.display_urls.in_full());
        let values = params![name, trust, urls, Json(hardware)];
        transaction.execute(
            "UPDATE agent SET name = ?, trust = ?, display_urls = ?, hardware = ?, pushed_config = ''",
            values,
        )?;
        Ok(transaction.commit()?)
    }

    /// The join that the CMS may not have seen. A relay that is restored from a backup would lose it.
    pub fn open_join(&self) -> rusqlite::Result<Option<Join>> {
        self.json("open_join")
    }

    pub fn set_open_join(&self, join: Option<&Join>) -> rusqlite::Result<()> {
        self.set_json("open_join", join)
    }

    pub(crate) fn note_first_hardware(&self, here: &Hardware) -> rusqlite::Result<()> {
        self.connection
            .execute("UPDATE agent SET hardware = ? WHERE hardware IS NULL", [Json(here)])
            .map(drop)
    }

    pub(crate) fn is_from_other_hardware(&self, here: &Hardware) -> Result<bool> {
        Ok(self.json::<Hardware>("hardware")?.is_some_and(|there| there.is_not(here)))
    }

    pub fn trust(&self) -> rusqlite::Result<Option<Trust>> {
        self.json("trust")
    }

    pub fn set_trust(&self, trust: &Trust) -> rusqlite::Result<()> {
        self.connection.execute("UPDATE agent SET trust = ?", [Json(trust)]).map(drop)
    }

    pub fn previous_opening_key(&self) -> Result<Option<OpeningKey>> {
        let der: Option<Vec<u8>> =
            self.connection.query_row("SELECT previous_opening_key FROM agent", [], |row| row.get(0))?;
        Ok(der.as_deref().map(OpeningKey::from_der).transpose()?)
    }

    pub fn replace_opening_key(&self, key: &OpeningKey) -> rusqlite::Result<()> {
        self.connection
            .execute("UPDATE agent SET previous_opening_key = opening_key, opening_key = ?", [key.to_der()])
            .map(drop)
    }

    pub fn last_error(&self, of: Component) -> rusqlite::Result<Option<LinkError>> {
        self.json(of.column())
    }

    pub fn set_last_error(&self, of: Component, error: Option<&LinkError>) -> rusqlite::Result<()> {
        self.set_json(of.column(), error)
    }

    /// Writes only a change, which spares a memory card.
    fn set_json(&self, column: &str, value: Option<impl Serialize>) -> rusqlite::Result<()> {
        let update = format!("UPDATE agent SET {column} = ?1 WHERE {column} IS NOT ?1");
        self.connection.execute(&update, [value.map(Json)]).map(drop)
    }

    fn json<T: serde::de::DeserializeOwned>(&self, column: &str) -> rusqlite::Result<Option<T>> {
        let value: Option<Json<T>> =
            self.connection.query_row(&format!("SELECT {column} FROM agent"), [], |row| row.get(0))?;
        Ok(value.map(|json| json.0))
    }
}

/// Each has its last error kept, for `status`.
#[derive(Clone, Copy)]
pub enum Component {
    Link,
    Collection,
}

impl Component {
    fn column(self) -> &'static str {
        match self {
            Self::Link => "link_trouble",
            Self::Collection => "collection_trouble",
        }
    }
}

fn insert_identity(
    connection: &Connection,
    Identity { signing, opening }: &Identity,
) -> rusqlite::Result<()> {
    let insert = "INSERT OR IGNORE INTO agent (only_row, signing_key, opening_key) VALUES (1, ?, ?)";
    connection.execute(insert, params![signing.secret(), opening.to_der()]).map(drop)
}
