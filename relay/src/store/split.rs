//! Dividing one journal's records among the shards of a cluster.

use rusqlite::types::Value;
use rusqlite::{Result, params, params_from_iter};

use super::blocks::{self, BLOCK_MESSAGES};
use super::runs::{Entry, Run, pack};
use super::sends::{self, Member, Tallies};
use super::{Store, write};
use crate::delivery::Position;
use crate::inquiry::News;

impl Store {
    /// Fills empty journals, the last of which is the home shard. Returns how many messages are not final.
    pub fn split(&self, shards: &mut [Self], shard_of: impl Fn(&str) -> usize) -> Result<usize> {
        shards.iter().try_for_each(|shard| shard.connection.execute_batch("BEGIN"))?;
        for shard in shards.iter_mut() {
            shard.opened_at = self.running_time();
            shard.store_running_time()?;
        }
        let home = shards.len() - 1;
        for table in ["invites", "joins", "shared", "books", "key_claims"] {
            self.copy_rows(table, shards, |_| vec![home])?;
        }
        for table in ["websocket_keys", "successions", "remembered_ids"] {
            self.copy_rows(table, shards, |_| (0..=home).collect())?;
        }
        // The home shard tells whether a name is taken.
        self.copy_rows("displays", shards, |channel| vec![shard_of(channel), home])?;
        for table in ["departures", "rekeys"] {
            self.copy_rows(table, shards, |channel| vec![shard_of(channel)])?;
        }

        let (mut tallies, mut waiting) = (Vec::from_iter(shards.iter().map(|_| Tallies::default())), 0);
        let withdrawn = self.withdrawn()?;
        let select =
            "SELECT first, entries FROM pending UNION ALL SELECT first, entries FROM history ORDER BY first";
        for run in self.connection.prepare(select)?.query_map([], Run::read)? {
            let run = run?;
            for (position, entry) in (run.first..).zip(run.entries()?) {
                let shard = shard_of(entry.channel);
                waiting += usize::from(!entry.is_final);
                if withdrawn.contains(&position) {
                    let Self { connection, next_position, .. } = &shards[shard];
                    connection.execute("INSERT INTO withdrawn VALUES (?)", [next_position])?;
                }
                self.copy_message(entry, position, &mut shards[shard], &mut tallies[shard])?;
            }
        }
        for (shard, tallies) in shards.iter().zip(tallies) {
            tallies.store(&shard.connection, beckon_sys::wall_clock())?;
            shard.connection.execute_batch("COMMIT")?;
        }
        Ok(waiting)
    }

    /// `targets` is given the row's first column, if that is text.
    fn copy_rows(&self, table: &str, shards: &[Self], targets: impl Fn(&str) -> Vec<usize>) -> Result<()> {
        let mut select = self.connection.prepare(&format!("SELECT * FROM {table}"))?;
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

    fn copy_message(
        &self,
        mut entry: Entry<'_>,
        old: Position,
        shard: &mut Self,
        tallies: &mut Tallies,
    ) -> Result<()> {
        let (position, to) = (shard.next_position, &shard.connection);
        let (send, label) = sends::identify(&self.connection, entry.send(old))?;
        let member =
            Member { send, label: label.as_deref(), qos: entry.qos()?, position, accepted: entry.accepted };
        entry.set_send(position, tallies.key_for(to, member, &mut News::default())?);
        tallies.count(&entry, position, 1);
        to.prepare_cached("INSERT OR REPLACE INTO ids VALUES (?, ?, ?)")?.execute(params![
            entry.id,
            position,
            self.running_time()
        ])?;
        if entry.is_final {
            let updated = entry.status(position)?.updated;
            write::write_history(to, position, &[entry], updated)?;
        } else {
            let body = self.body(old)?;
            let (entries, bodies) = (pack(&vec![entry], 0), pack(&vec![(&body.key, &body.message)], 0));
            to.prepare_cached("INSERT INTO pending VALUES (?, ?, ?)")?
                .execute(params![position, entries, bodies])?;
        }
        shard.next_position += 1;
        if shard.next_position % BLOCK_MESSAGES == 0 {
            blocks::summarise(to, position / BLOCK_MESSAGES)?;
        }
        Ok(())
    }

    /// Has an empty journal number its messages from `first`, which is the start of a block.
    pub fn begin_at(&mut self, first: Position) -> Result<()> {
        if self.next_position < first {
            blocks::summarise(&self.connection, first / BLOCK_MESSAGES - 1)?;
            self.next_position = first;
        }
        Ok(())
    }
}
