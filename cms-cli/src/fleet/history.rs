//! Past messages, from the relay's history, under the names that this home knows.

use std::collections::BTreeMap;

use anyhow::Result;
use beckon_proto::api::{HistoryQuery, MessageStatus};
use beckon_proto::{Channel, MessageId, Name, Qos, SendId, State, Timestamp};
use serde::Serialize;

use super::home::Home;
use super::selection::Selection;
use super::sends::ids;
use super::text::{count, time_as_text};

pub struct HistoryFilter {
    pub selection: Selection,
    /// Empty for every state.
    pub states: Vec<State>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// From the previous page.
    pub before: Option<i64>,
    pub limit: u32,
}

#[derive(Serialize)]
pub struct HistoryPage {
    /// Newest first.
    pub messages: Vec<HistoryItem>,
    /// Where the next page begins, if there may be one.
    pub before: Option<i64>,
}

#[derive(Serialize)]
pub struct HistoryItem {
    #[serde(serialize_with = "time_as_text")]
    pub accepted: Timestamp,
    #[serde(serialize_with = "time_as_text")]
    pub updated: Timestamp,
    pub name: String,
    pub send: Option<SendId>,
    /// Absent if its sender did not say, as a Xibo CMS does not.
    pub instruction: Option<String>,
    pub message_id: MessageId,
    pub qos: Qos,
    pub state: State,
    #[serde(rename = "final")]
    pub is_final: bool,
    pub reason: Option<String>,
}

pub fn page(home: &mut Home, filter: HistoryFilter) -> Result<HistoryPage> {
    let HistoryFilter { selection, states, since, until, before, limit } = filter;
    let displays = selection.resolve(home)?;
    let names: BTreeMap<_, _> = displays.into_iter().map(|display| (display.channel, display.name)).collect();
    let channels = names.keys().cloned().collect();
    let statuses = home.relay.history(HistoryQuery { channels, states, since, until, before, limit })?;

    let is_full = statuses.len() == limit as usize;
    let next = if is_full { statuses.last().map(|last| last.position) } else { None };
    let mut messages = Vec::new();
    for status in statuses {
        messages.push(item(home, status, &names)?);
    }
    let spooled = home.registry.spool_length()?;
    if spooled > 0 {
        home.notice(format_args!("not shown: {} in the spool", count(spooled, "send")));
    }
    Ok(HistoryPage { messages, before: next })
}

fn item(home: &Home, message: MessageStatus, names: &BTreeMap<Channel, Name>) -> Result<HistoryItem> {
    let own_send = home.registry.send(ids::send_of(message.id))?;
    let name_by_channel = || Some(names.get(message.channel.as_ref()?)?.to_string());
    let name = home.registry.name_of_message(message.id)?.or_else(name_by_channel);
    Ok(HistoryItem {
        accepted: message.accepted,
        updated: message.updated,
        name: name.unwrap_or_default(),
        send: own_send.as_ref().map(|send| send.id).or(message.send),
        instruction: own_send.map(|send| send.instruction.action.to_string()).or(message.label),
        message_id: message.id,
        qos: message.qos,
        state: message.state,
        is_final: message.is_final,
        reason: message.reason,
    })
}
