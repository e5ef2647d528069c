//! Changes of key, which wait here for the agents that are away.

use beckon_proto::api::Refusal;
use beckon_proto::keys::VerifyingKey;
use beckon_proto::link::Downstream;
use beckon_proto::rotation::{RekeyOrder, Rekeyed, Succession};
use beckon_proto::{Channel, Timestamp, to_json};
use beckon_sys::store::Json;
use rusqlite::{Connection, OptionalExtension, Result};

use super::change::ControlChange;
use super::transaction::{Control, Decision};
use crate::store::reader::Reader;

/// Offered at one handshake. A chain could be made to go round.
const MAX_CHAIN: usize = 1000;

fn successor(connection: &Connection, key: VerifyingKey) -> Result<Option<Succession>> {
    let mut select = connection.prepare_cached("SELECT link FROM successions WHERE old = ?")?;
    select.query_row([key.0], |row| Ok(row.get::<_, Json<_>>(0)?.0)).optional()
}

impl Control<'_> {
    /// A key has one successor, so whoever steals a retired key cannot name another.
    pub fn add_successions(&mut self, chain: &[Succession]) -> Decision {
        let mut has_new = false;
        let decision = self.all_or_nothing(|control| {
            for succession in chain {
                match successor(control.connection, succession.old)? {
                    Some(known) if known == *succession => continue,
                    Some(_) => {
                        return Ok(Err(Refusal::invalid("that CMS key already has another successor")));
                    }
                    None => {}
                }
                if !succession.is_genuine() {
                    return Ok(Err(Refusal::invalid("a succession is not signed by its old key")));
                }
                let old = succession.old.0;
                control.apply(ControlChange::AddSuccession { old, succession: to_json(succession) })?;
                has_new = true;
            }
            control.check_room("SELECT count(*) FROM successions")
        })?;
        self.effects.has_new_succession |= has_new && decision.is_ok();
        Ok(decision)
    }

    pub fn order_rekeys(&mut self, orders: &[RekeyOrder]) -> Decision {
        let decision = self.all_or_nothing(|control| {
            for order in orders {
                let channel = order.channel.as_str().into();
                control.apply(ControlChange::OrderRekey { channel, order: to_json(order) })?;
            }
            // No order is ever deleted, so the last rowid is a quick count.
            control.check_room("SELECT max(rowid) FROM rekeys")
        })?;
        if decision.is_ok() {
            self.effects.ordered_to_rekey.extend(orders.iter().map(|order| order.channel.clone()));
        }
        Ok(decision)
    }

    /// Stores an answer whose signature has been checked.
    pub fn answer_rekey(&mut self, answer: &Rekeyed) -> Decision {
        self.apply(ControlChange::AnswerRekey {
            channel: answer.channel().as_str().into(),
            retired: answer.retired.to_string(),
            answer: to_json(answer),
        })?;
        Ok(Ok(()))
    }
}

impl Reader<'_> {
    /// What an agent that believes `cms_key` must hear before any message.
    pub fn notices(self, channel: &Channel, cms_key: Option<VerifyingKey>) -> Result<Vec<Downstream>> {
        let mut notices = Vec::new();
        if let Some(mut key) = cms_key {
            while notices.len() < MAX_CHAIN
                && let Some(succession) = successor(self.0, key)?
            {
                key = succession.new;
                notices.push(Downstream::Succession(succession));
            }
        }
        let mut select = self.0.prepare_cached(
            "SELECT (SELECT request FROM rekeys WHERE channel = ?1 AND answer IS NULL),
                    (SELECT missed FROM displays WHERE channel = ?1)",
        )?;
        let (order, missed): (Option<Json<RekeyOrder>>, Option<i64>) =
            select.query_row([channel.as_str()], |row| row.try_into())?;
        if let Some(Json(order)) = order {
            notices.push(Downstream::Rekey(order));
        }
        if let Some(at) = missed {
            notices.push(Downstream::Missed { at: Timestamp(at) });
        }
        Ok(notices)
    }

    /// Channels that have not answered are left out.
    pub fn rekey_answers(self, channels: &[Channel]) -> Result<Vec<Rekeyed>> {
        let mut select =
            self.0.prepare_cached("SELECT answer FROM rekeys WHERE channel = ? AND answer NOT NULL")?;
        let mut answers = Vec::new();
        for channel in channels {
            if let Some(Json(answer)) = select.query_row([channel.as_str()], |row| row.get(0)).optional()? {
                answers.push(answer);
            }
        }
        Ok(answers)
    }
}
