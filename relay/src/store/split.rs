//! Dividing a lone relay's records among the shards of a cluster.

use beckon_proto::MessageId;
use rusqlite::types::Value;
use rusqlite::{Result, params_from_iter};

use super::effects::CommitEffects;
use super::history::sends::{self, SendMember, SendUpdates};
use super::history::skip_index::{self, BLOCK_MESSAGES};
use super::history::{finished, ids};
use super::outbox;
use super::rows::{PackedMessage, PackedRow};
use super::webhooks::OccurrenceChange;
use super::writer::Store;
use crate::delivery::Position;

/// Fills empty stores, the last of which is the control shard's. Returns how many messages are not final.
pub fn split(source: &Store, shards: &mut [Store], shard_of: impl Fn(&str) -> usize) -> Result<usize> {
    for shard in shards.iter_mut() {
        shard.connection.execute_batch("BEGIN")?;
        shard.connection.execute_batch("DELETE FROM runs")?;
        shard.opened_at = source.running_time();
        ids::store_running_time(&shard.connection, shard.opened_at)?;
    }
    let control = shards.len() - 1;
    for table in ["invites", "joins", "shared", "books", "key_claims", "webhooks", "webhook_messages"] {
        copy_rows(source, table, shards, |_| vec![control])?;
    }
    for table in ["websocket_keys", "successions", "remembered_ids", "runs", "act_times"] {
        copy_rows(source, table, shards, |_| (0..=control).collect())?;
    }
    // The control shard tells whether a name is taken.
    copy_rows(source, "displays", shards, |channel| vec![shard_of(channel), control])?;
    for table in
        ["departures", "rekeys", "slots", "uptime", "files", "file_parts", "conditions", "occurrences"]
    {
        copy_rows(source, table, shards, |channel| vec![shard_of(channel)])?;
    }
    let waiting = copy_messages(source, shards, shard_of)?;
    let gathered = source.reader().occurrence_cursors()?.first().copied().unwrap_or(0);
    for shard in shards {
        OccurrenceChange::Forget { through: gathered }.apply(&shard.connection)?;
        OccurrenceChange::SetScope(source.reader().outcome_scope()?).apply(&shard.connection)?;
        shard.connection.execute_batch("COMMIT")?;
    }
    Ok(waiting)
}

/// `targets` is given the row's first column, if that is text.
fn copy_rows(
    source: &Store,
    table: &str,
    shards: &[Store],
    targets: impl Fn(&str) -> Vec<usize>,
) -> Result<()> {
    let mut select = source.connection.prepare(&format!("SELECT * FROM {table}"))?;
    let columns = select.column_count();
    let insert = format!("INSERT INTO {table} VALUES ({})", vec!["?"; columns].join(", "));
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let values = (0..columns).map(|column| row.get(column)).collect::<Result<Vec<Value>>>()?;
        for target in targets(row.get_ref(0)?.as_str().unwrap_or_default()) {
            shards[target].connection.prepare_cached(&insert)?.execute(params_from_iter(&values))?;
        }
    }
    Ok(())
}

fn copy_messages(source: &Store, shards: &mut [Store], shard_of: impl Fn(&str) -> usize) -> Result<usize> {
    let withdrawn = source.reader().withdrawn()?;
    let mut send_updates: Vec<_> = shards.iter().map(|_| SendUpdates::default()).collect();
    let mut waiting = 0;
    let mut select = source.connection.prepare(
        "SELECT first, entries FROM pending UNION ALL SELECT first, entries FROM history ORDER BY first",
    )?;
    for row in select.query_map([], PackedRow::read)? {
        let row = row?;
        for (position, message) in (row.first..).zip(row.messages()?) {
            let index = shard_of(message.channel);
            let shard = &mut shards[index];
            waiting += usize::from(!message.is_final);
            if withdrawn.contains(&position) {
                shard.connection.execute("INSERT INTO withdrawn VALUES (?)", [shard.next_position])?;
            }
            copy_message(source, message, position, shard, &mut send_updates[index])?;
        }
    }
    for (shard, updates) in shards.iter().zip(send_updates) {
        updates.write(&shard.connection, beckon_sys::wall_clock())?;
    }
    Ok(waiting)
}

/// The message gets the shard's next position, and a row of its own.
fn copy_message(
    source: &Store,
    mut message: PackedMessage<'_>,
    old_position: Position,
    shard: &mut Store,
    send_updates: &mut SendUpdates,
) -> Result<()> {
    let position = shard.next_position;
    let target = &shard.connection;
    let (send, label) = sends::identify(&source.connection, message.send(old_position))?;
    let label = label.as_deref();
    let member = SendMember { send, label, qos: message.qos()?, position, accepted: message.accepted() };
    message.set_send(position, send_updates.key_for(target, member, &mut CommitEffects::default())?);
    send_updates.count(&message, position, 1);
    ids::insert(target, MessageId(message.id), position, source.running_time())?;
    if message.is_final {
        let updated = message.updated();
        finished::write(target, position, &[message], updated)?;
    } else {
        let body = source.reader().body(old_position)?;
        outbox::insert_row(target, position, &[message], &vec![(&body.key, &body.message)])?;
    }
    shard.next_position += 1;
    if shard.next_position % BLOCK_MESSAGES == 0 {
        skip_index::summarise(target, position / BLOCK_MESSAGES)?;
    }
    Ok(())
}
