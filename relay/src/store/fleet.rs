//! What the relay keeps for a fleet's homes: their shared records, names, and changes of key.

use std::borrow::Cow;

use beckon_proto::api::{FleetRequest, Label, MAX_PAGE, Refusal, Reply, SharedPage, SharedRecord, Tag};
use beckon_proto::keys::VerifyingKey;
use beckon_proto::link::Downstream;
use beckon_proto::rotation::{RekeyOrder, Rekeyed, Succession};
use beckon_proto::{Channel, Timestamp};
use beckon_sys::store::Json;
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::totals::{MAX_ROWS, Totals};
use super::{Change, Store};

const MAX_RECORD_BYTES: usize = 64 * 1024;
const MAX_SHARED_BYTES: i64 = 4 << 30;
/// A page ends with the record that takes it past this.
const PAGE_BYTES: usize = 2 << 20;
/// Offered at one handshake. A chain could be made to go round.
const MAX_CHAIN: usize = 1000;

impl Store {
    pub fn serve_fleet(&self, request: &FleetRequest, now: Timestamp) -> Result<Reply> {
        let transaction = self.connection.unchecked_transaction()?;
        let reply = match request {
            FleetRequest::Share { fleet, book, records, labels } => {
                labels.iter().try_for_each(|label| set_label(&transaction, *fleet, label, now))?;
                share(&transaction, *book, records, now)?
            }
            FleetRequest::Shared { book, after } => shared(&transaction, *book, *after)?,
            FleetRequest::Revoke { key } => transaction
                .execute("UPDATE invites SET uses_left = 0 WHERE key = ?", [key.0])
                .map(|_| Reply::ACCEPTED)?,
            FleetRequest::Claim(claim) => self.claim_key(claim)?,
            FleetRequest::Succeed { chain } => succeed(&transaction, chain)?,
            FleetRequest::Rekey { orders } => order_rekeys(&transaction, orders)?,
            FleetRequest::Rekeyed { channels } => {
                let mut select = transaction
                    .prepare_cached("SELECT answer FROM rekeys WHERE channel = ? AND answer NOT NULL")?;
                let answer = |channel: &Channel| {
                    select
                        .query_row([channel.as_str()], |row| Ok(row.get::<_, Json<_>>(0)?.0))
                        .optional()
                        .transpose()
                };
                Reply::Rekeyed { answers: channels.iter().filter_map(answer).collect::<Result<_>>()? }
            }
        };
        if reply == Reply::ACCEPTED {
            transaction.commit()?;
            self.note(&Change::Fleet(Cow::Borrowed(request), now));
        }
        Ok(reply)
    }

    /// What an agent that believes `cms_key` must hear before any message.
    pub fn notices(&self, channel: &Channel, cms_key: Option<VerifyingKey>) -> Result<Vec<Downstream>> {
        let (mut notices, mut key) = (Vec::new(), cms_key);
        while let Some(link) = key
            .map_or(Ok(None), |key| successor(&self.connection, key))?
            .filter(|_| notices.len() < MAX_CHAIN)
        {
            key = Some(link.new);
            notices.push(Downstream::Succession(link));
        }
        let (order, missed): (Option<Json<RekeyOrder>>, Option<i64>) = self
            .connection
            .prepare_cached(
                "SELECT (SELECT request FROM rekeys WHERE channel = ?1 AND answer IS NULL),
                        (SELECT missed FROM displays WHERE channel = ?1)",
            )?
            .query_row([channel.as_str()], |row| row.try_into())?;
        notices.extend(order.map(|order| Downstream::Rekey(order.0)));
        notices.extend(missed.map(|at| Downstream::Missed { at: Timestamp(at) }));
        Ok(notices)
    }

    /// Stores an answer whose signature has been checked.
    pub fn answer_rekey(&self, answer: &Rekeyed) -> Result<()> {
        let update =
            "UPDATE rekeys SET answer = ? WHERE channel = ? AND answer IS NULL AND request ->> 'retire' = ?";
        self.connection
            .execute(update, params![Json(answer), answer.channel().as_str(), answer.retired.to_string()])?;
        self.note(&Change::Rekeyed(Cow::Borrowed(answer)));
        Ok(())
    }
}

/// Where nothing is ever deleted, the last rowid is a quick count.
fn check_room(connection: &Connection, count: &str) -> Result<Reply> {
    let rows: Option<i64> = connection.query_row(count, [], |row| row.get(0))?;
    Ok(if rows > Some(MAX_ROWS) {
        Reply::Refused(Refusal::unavailable(format_args!("the relay holds {MAX_ROWS} such records")))
    } else {
        Reply::ACCEPTED
    })
}

fn set_label(
    connection: &Connection,
    fleet: Tag,
    Label { channel, name }: &Label,
    now: Timestamp,
) -> Result<()> {
    connection
        .prepare_cached(
            "INSERT INTO displays (channel, updated, fleet, name) VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT DO UPDATE SET updated = ?2, fleet = ?3, name = ?4",
        )?
        .execute(params![channel.as_str(), now.0, fleet.0, name.as_ref().map(|name| name.as_str())])
        .map(drop)
}

fn latest(connection: &Connection, book: Tag) -> Result<i64> {
    connection
        .prepare_cached("SELECT coalesce(max(serial), 0) FROM shared WHERE book = ?")?
        .query_row([book.0], |row| row.get(0))
}

fn share(connection: &Connection, book: Tag, records: &[SharedRecord], now: Timestamp) -> Result<Reply> {
    if records.iter().any(|record| record.sealed.len() > MAX_RECORD_BYTES) {
        return Ok(Reply::Refused(Refusal::invalid(format_args!(
            "a record is over {MAX_RECORD_BYTES} bytes"
        ))));
    }
    // The time keeps serials rising even if the outbox is restored from a backup.
    let first = (latest(connection, book)? + 1).max(now.0.saturating_mul(1000));
    let mut upsert = connection
        .prepare_cached("INSERT INTO shared VALUES (?1, ?2, ?3, ?4) ON CONFLICT (book, key) DO UPDATE SET serial = ?3, sealed = ?4")?;
    if !records.is_empty() {
        connection.execute("INSERT OR IGNORE INTO books VALUES (?, ?)", params![book.0, first])?;
    }
    for (serial, record) in (first..).zip(records) {
        upsert.execute(params![book.0, record.key.0, serial, record.sealed])?;
    }
    if Totals::read(connection)?.shared_bytes > MAX_SHARED_BYTES {
        return Ok(Reply::Refused(Refusal::unavailable("the relay holds 4 GiB of such records")));
    }
    check_room(connection, "SELECT max(displays, coalesce((SELECT max(rowid) FROM shared), 0)) FROM totals")
}

fn shared(connection: &Connection, book: Tag, after: i64) -> Result<Reply> {
    let mut select = connection.prepare_cached(
        "SELECT serial, key, sealed FROM shared WHERE book = ? AND serial > ? ORDER BY serial LIMIT ?",
    )?;
    let (mut records, mut through, mut bytes) = (Vec::new(), after, 0);
    for row in select.query_map(params![book.0, after, MAX_PAGE], |row| row.try_into())? {
        let (serial, key, sealed): (_, _, String) = row?;
        through = serial;
        bytes += sealed.len();
        records.push(SharedRecord { key: Tag(key), sealed });
        if bytes > PAGE_BYTES {
            break;
        }
    }
    let born = connection
        .query_row("SELECT born FROM books WHERE book = ?", [book.0], |row| row.get(0))
        .optional()?;
    Ok(Reply::Shared(SharedPage {
        records,
        through,
        latest: latest(connection, book)?,
        born: born.unwrap_or(0),
    }))
}

fn successor(connection: &Connection, key: VerifyingKey) -> Result<Option<Succession>> {
    let mut select = connection.prepare_cached("SELECT link FROM successions WHERE old = ?")?;
    select.query_row([key.0], |row| Ok(row.get::<_, Json<_>>(0)?.0)).optional()
}

/// A key has one successor, so whoever steals a retired key cannot name another.
fn succeed(connection: &Connection, chain: &[Succession]) -> Result<Reply> {
    for link in chain {
        match successor(connection, link.old)? {
            Some(known) if known == *link => {}
            Some(_) => {
                return Ok(Reply::Refused(Refusal::invalid("that CMS key already has another successor")));
            }
            None if !link.is_genuine() => {
                return Ok(Reply::Refused(Refusal::invalid("a succession is not signed by its old key")));
            }
            None => drop(
                connection
                    .execute("INSERT INTO successions VALUES (?, ?)", params![link.old.0, Json(link)])?,
            ),
        }
    }
    check_room(connection, "SELECT count(*) FROM successions")
}

fn order_rekeys(connection: &Connection, orders: &[RekeyOrder]) -> Result<Reply> {
    let mut upsert = connection
        .prepare_cached("INSERT INTO rekeys VALUES (?1, ?2, NULL) ON CONFLICT DO UPDATE SET request = ?2, answer = NULL WHERE request != ?2")?;
    for order in orders {
        upsert.execute(params![order.channel.as_str(), Json(order)])?;
    }
    check_room(connection, "SELECT max(rowid) FROM rekeys")
}
