//! `history`.

use std::collections::BTreeMap;

use anyhow::Result;
use beckon_proto::api::{HistoryQuery, MessageStatus};
use beckon_proto::{Channel, MessageId, Name, Qos, SendId, State, Timestamp};
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::arguments::HistoryArguments;
use crate::home::Home;
use crate::print::{self, count, local_time, note};

#[derive(Serialize)]
struct HistoryItem {
    #[serde(serialize_with = "as_text")]
    accepted: Timestamp,
    #[serde(serialize_with = "as_text")]
    updated: Timestamp,
    name: String,
    send: Option<SendId>,
    /// Absent if its sender did not say, as a Xibo CMS does not.
    instruction: Option<String>,
    message_id: MessageId,
    qos: Qos,
    state: State,
    #[serde(rename = "final")]
    is_final: bool,
    reason: Option<String>,
}

fn as_text<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(time)
}

pub fn run(home: &mut Home, arguments: HistoryArguments) -> Result<()> {
    let HistoryArguments { targets, state: states, since, until, limit, before } = arguments;
    let displays = home.registry.select(&targets.display, &targets.group)?;
    let names: BTreeMap<_, _> = displays.into_iter().map(|display| (display.channel, display.name)).collect();
    let channels = names.keys().cloned().collect();
    let messages = home.relay.history(HistoryQuery { channels, states, since, until, before, limit })?;
    let next = messages.last().filter(|_| messages.len() == limit as usize).map(|last| last.position);
    let entries =
        messages.into_iter().map(|message| entry(home, message, &names)).collect::<Result<Vec<_>>>()?;

    if let spooled @ 1.. = home.registry.spooled_sends()?.len() {
        note(format_args!("not shown: {} in the spool", count(spooled, "send")));
    }
    if home.json {
        return print::json(&json!({"messages": entries, "before": next}));
    }
    let row = |entry: HistoryItem| {
        [
            local_time(entry.accepted),
            entry.name,
            entry.send.map_or("-".into(), |send| send.to_string()),
            entry.instruction.unwrap_or_else(|| format!("(qos {})", entry.qos.level())),
            entry.state.to_string(),
            entry.reason.unwrap_or_default(),
        ]
    };
    print::table(
        ["ACCEPTED", "DISPLAY", "SEND", "INSTRUCTION", "STATE", "REASON"],
        entries.into_iter().map(row),
    )?;
    if let Some(position) = next {
        note(format_args!("for the next page, add --before {position}"));
    }
    Ok(())
}

fn entry(home: &Home, message: MessageStatus, names: &BTreeMap<Channel, Name>) -> Result<HistoryItem> {
    let send = home.registry.send(SendId(std::array::from_fn(|index| message.id.0[index])))?;
    let by_channel = || message.channel.as_ref().and_then(|channel| names.get(channel)).map(Name::to_string);
    Ok(HistoryItem {
        accepted: message.accepted,
        updated: message.updated,
        name: home.registry.name_of_message(message.id)?.or_else(by_channel).unwrap_or_default(),
        send: send.as_ref().map(|send| send.id).or(message.send),
        instruction: send.map(|send| send.instruction.action.to_string()).or(message.label),
        message_id: message.id,
        qos: message.qos,
        state: message.state,
        is_final: message.is_final,
        reason: message.reason,
    })
}
