//! The text of a webhook's messages.

use std::time::Duration;

use beckon_proto::Timestamp;
use beckon_proto::text::{clip, printable, show_duration};
use foldhash::HashMap;
use serde_json::{Value, json};

use crate::config::{Webhook, WebhookEvent, WebhookFormat};
use crate::shard::requests::{Occurrence, OccurrenceItem};
use crate::store::webhooks::WebhookMessage;

pub const MAX_ITEMS: usize = 1000;
/// Together they keep a message within what Slack shows.
const MAX_SLACK_LINES: usize = 50;
const MAX_SLACK_LINE_BYTES: usize = 300;

/// As few messages as keep each display's going and coming in order.
pub fn compose(webhook: &Webhook, occurrences: &[Occurrence], now: Timestamp) -> Vec<WebhookMessage> {
    let mut batches: Vec<(WebhookEvent, Vec<&OccurrenceItem>)> = Vec::new();
    let mut last_batch_of = HashMap::default();
    for Occurrence { event, item, .. } in
        occurrences.iter().filter(|occurrence| occurrence.webhook == webhook.key)
    {
        let is_presence = matches!(event, WebhookEvent::Offline | WebhookEvent::Online);
        let earliest = last_batch_of.get(&item.id).copied().filter(|_| is_presence).unwrap_or(0);
        let fits = |&index: &usize| batches[index].0 == *event && batches[index].1.len() < MAX_ITEMS;
        let index = (earliest..batches.len()).find(fits).unwrap_or(batches.len());
        if index == batches.len() {
            batches.push((*event, Vec::new()));
        }
        batches[index].1.push(item);
        if is_presence {
            last_batch_of.insert(&item.id, index);
        }
    }
    let body = |event, mut items: Vec<&OccurrenceItem>| {
        items.sort_by_key(|item| &item.name);
        match webhook.format {
            WebhookFormat::Json => {
                json!({"type": event, "timestamp": now.to_string(), "data": {"displays": items}})
            }
            WebhookFormat::Slack => slack(&chat_text(event, &items)),
        }
    };
    batches.into_iter().map(|(event, items)| message(webhook, &body(event, items))).collect()
}

pub fn test_message(webhook: &Webhook, now: Timestamp) -> WebhookMessage {
    let body = match webhook.format {
        WebhookFormat::Json => {
            json!({"type": "test", "timestamp": now.to_string(), "data": {"displays": []}})
        }
        WebhookFormat::Slack => slack("This is a test message from Beckon."),
    };
    message(webhook, &body)
}

fn message(webhook: &Webhook, body: &Value) -> WebhookMessage {
    WebhookMessage { id: rand::random(), webhook: webhook.key.0, body: body.to_string() }
}

/// Nothing in it becomes a mention, a link or formatting.
fn slack(text: &str) -> Value {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({"text": text, "mrkdwn": false, "parse": "none", "link_names": false, "unfurl_links": false})
}

fn chat_text(event: WebhookEvent, items: &[&OccurrenceItem]) -> String {
    let (one, several) = match event {
        WebhookEvent::Offline => ("display is offline", "displays are offline"),
        WebhookEvent::Online => ("display is back online", "displays are back online"),
        WebhookEvent::Problem => ("problem", "problems"),
        WebhookEvent::Outcome => ("outcome", "outcomes"),
    };
    let mut lines = vec![format!("{} {}:", items.len(), if items.len() == 1 { one } else { several })];
    for item in items.iter().take(MAX_SLACK_LINES) {
        lines.push(clip(printable(&chat_line(event, item)).to_string(), MAX_SLACK_LINE_BYTES));
    }
    if let left_out @ 1.. = items.len().saturating_sub(MAX_SLACK_LINES) {
        lines.push(format!("and {left_out} more"));
    }
    lines.join("\n")
}

fn chat_line(event: WebhookEvent, item: &OccurrenceItem) -> String {
    let display = match (&item.name, item.address) {
        (Some(name), _) => name.clone(),
        (None, Some(address)) => format!("the display at {address}"),
        (None, None) => format!("display {}", item.id),
    };
    let groups =
        if item.groups.is_empty() { String::new() } else { format!(" ({})", item.groups.join(", ")) };
    let instruction = item.instruction.as_deref().unwrap_or("an instruction");
    let outcome = item.state.map(|state| format!("{instruction}: {state}"));
    let absence = item
        .offline_seconds
        .map(|seconds| format!("offline for {}", show_duration(Duration::from_secs(seconds))));
    // It may be read long afterwards, as when a backlog is replayed.
    let since =
        (event == WebhookEvent::Offline).then(|| format!("since {:.16} UTC", item.at.replace('T', " ")));
    let details: String = [since, outcome, absence, item.reason.clone()]
        .into_iter()
        .flatten()
        .map(|detail| format!("; {detail}"))
        .collect();
    format!("• {display}{groups}{details}")
}
