//! The messages that wait for each webhook's receiver.

use beckon_proto::Timestamp;
use beckon_proto::admin::WebhookBacklog;
use beckon_proto::api::Tag;
use beckon_sys::store::Json;
use rusqlite::{Connection, OptionalExtension, Result, Row, ToSql, params};
use serde::{Deserialize, Serialize};

use crate::store::reader::Reader;

/// For each webhook. Beyond either, its oldest messages are dropped.
const MAX_MESSAGES: i64 = 10_000;
const MAX_BYTES: i64 = 32 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct WebhookMessage {
    pub id: [u8; 16],
    pub webhook: [u8; 16],
    pub body: String,
}

/// How a try ended.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delivery {
    Taken,
    /// Another try may work.
    Failed(String),
    /// The receiver has something against this message, which must not hold up the others.
    Refused(String),
}

/// Part of the format of a cluster's log.
#[derive(Clone, Serialize, Deserialize)]
pub enum BacklogChange {
    /// The messages that were made of the occurrences between two sets of cursors. It does nothing unless the cursors
    /// are still at `from`, so two relays that both think they are in charge make no message twice.
    Add {
        from: Vec<i64>,
        to: Vec<i64>,
        messages: Vec<WebhookMessage>,
        at: i64,
    },
    NoteTry {
        id: [u8; 16],
        webhook: [u8; 16],
        delivery: Delivery,
        at: i64,
    },
    /// What was set aside waits again.
    Replay,
}

impl BacklogChange {
    pub fn apply(&self, connection: &Connection) -> Result<()> {
        let run = |statement, values: &[_]| connection.prepare_cached(statement)?.execute(values).map(drop);
        match self {
            Self::Add { from, .. } if *from != Reader(connection).occurrence_cursors()? => Ok(()),
            Self::Add { to, messages, at, .. } => {
                run("UPDATE totals SET occurrence_cursors = ?", params![Json(to)])?;
                messages.iter().try_for_each(|message| add(connection, message, *at))
            }
            Self::NoteTry { id, webhook, delivery: Delivery::Taken, at } => {
                run("DELETE FROM webhook_messages WHERE id = ?", params![id])?;
                run(
                    "UPDATE webhooks SET last_delivered = ?, error = NULL WHERE webhook = ?",
                    params![at, webhook],
                )
            }
            Self::NoteTry {
                id,
                webhook,
                delivery: delivery @ (Delivery::Failed(error) | Delivery::Refused(error)),
                ..
            } => {
                if matches!(delivery, Delivery::Refused(_)) {
                    run("UPDATE webhook_messages SET is_set_aside = 1 WHERE id = ?", params![id])?;
                }
                run("UPDATE webhooks SET error = ? WHERE webhook = ?", params![error, webhook])
            }
            Self::Replay => run("UPDATE webhook_messages SET is_set_aside = 0 WHERE is_set_aside", params![]),
        }
    }
}

fn add(
    connection: &Connection,
    WebhookMessage { id, webhook, body }: &WebhookMessage,
    at: i64,
) -> Result<()> {
    let run = |statement, values: &[&dyn ToSql]| connection.prepare_cached(statement)?.execute(values);
    let bytes = body.len() as i64;
    run("INSERT OR IGNORE INTO webhooks (webhook) VALUES (?)", params![webhook])?;
    run(
        "INSERT INTO webhook_messages VALUES (NULL, ?, ?, 0, ?, ?, ?)",
        params![id, webhook, at, bytes, body],
    )?;
    let mut is_over = connection
        .prepare_cached("SELECT count(*) > ? OR total(bytes) > ? FROM webhook_messages WHERE webhook = ?")?;
    while is_over.query_row(params![MAX_MESSAGES, MAX_BYTES, webhook], |row| row.get(0))? {
        run(
            "DELETE FROM webhook_messages WHERE number = (SELECT min(number) FROM webhook_messages WHERE webhook = ?)",
            params![webhook],
        )?;
        run("UPDATE webhooks SET dropped = dropped + 1 WHERE webhook = ?", params![webhook])?;
    }
    Ok(())
}

impl Reader<'_> {
    pub fn occurrence_cursors(self) -> Result<Vec<i64>> {
        let mut select = self.0.prepare_cached("SELECT occurrence_cursors FROM totals")?;
        select.query_row([], |row| row.get(0).map(|Json(cursors)| cursors))
    }

    /// The oldest that waits.
    pub fn next_webhook_message(self, webhook: Tag) -> Result<Option<WebhookMessage>> {
        let mut select = self.0.prepare_cached(
            "SELECT id, body FROM webhook_messages WHERE webhook = ? AND is_set_aside = 0 ORDER BY number LIMIT 1",
        )?;
        let read =
            |row: &Row<'_>| Ok(WebhookMessage { id: row.get(0)?, webhook: webhook.0, body: row.get(1)? });
        select.query_row([webhook.0], read).optional()
    }

    pub fn webhook_backlog(self, webhook: Tag) -> Result<WebhookBacklog> {
        let mut select = self.0.prepare_cached(
            "SELECT count(*) FILTER (WHERE is_set_aside = 0), min(made) FILTER (WHERE is_set_aside = 0),
                    count(*) FILTER (WHERE is_set_aside), dropped, last_delivered, error
             FROM webhooks LEFT JOIN webhook_messages USING (webhook) WHERE webhook = ? GROUP BY webhook",
        )?;
        let read = |row: &Row<'_>| {
            let (waiting, waiting_since, set_aside, dropped, last_delivered, error) = row.try_into()?;
            let [waiting_since, last_delivered] =
                [waiting_since, last_delivered].map(|time| Option::map(time, Timestamp));
            Ok(WebhookBacklog { waiting, waiting_since, set_aside, dropped, last_delivered, error })
        };
        Ok(select.query_row([webhook.0], read).optional()?.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::format::FORMAT;

    #[test]
    fn a_backlog_keeps_its_newest_messages_and_takes_each_once() {
        let connection = FORMAT.open_in_memory().unwrap();
        let webhook = [1; 16];
        let message = |number| WebhookMessage { id: [number; 16], webhook, body: "x".repeat(1 << 20) };
        let add = BacklogChange::Add {
            from: Vec::new(),
            to: vec![7],
            messages: (0..35).map(message).collect(),
            at: 5,
        };
        add.apply(&connection).unwrap();
        add.apply(&connection).unwrap();

        let backlog = Reader(&connection).webhook_backlog(Tag(webhook)).unwrap();
        assert_eq!((backlog.waiting, backlog.dropped), (32, 3));
        assert_eq!(Reader(&connection).next_webhook_message(Tag(webhook)).unwrap().unwrap().id, [3; 16]);
    }
}
