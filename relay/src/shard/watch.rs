//! What one webhook wants to hear of, as a shard needs to know it.

use std::time::Duration;

use beckon_proto::Timestamp;
use beckon_proto::admin::DisplaySummary;
use beckon_proto::api::Tag;
use beckon_proto::selector::{DisplayFacts, Selector};
use serde::{Deserialize, Serialize};

use crate::config::{Webhook, WebhookEvent};

#[derive(Clone, Serialize, Deserialize)]
pub struct Watch {
    pub webhook: Tag,
    pub events: Vec<WebhookEvent>,
    pub offline_after: Duration,
    selector: Option<Selector>,
}

impl Watch {
    pub fn of(webhook: &Webhook) -> Self {
        let Webhook { key, events, offline_after, selector, .. } = webhook.clone();
        Self { webhook: key, events, offline_after, selector }
    }

    pub fn covers(&self, display: &DisplaySummary, now: Timestamp) -> bool {
        let facts = DisplayFacts {
            name: display.name.as_deref().unwrap_or_default(),
            is_agent: display.channel.is_agent(),
            is_in: &|wanted| display.groups.iter().any(|group| group.eq_ignore_ascii_case(wanted.as_str())),
            presence: Some((now, display.presence.as_ref())),
        };
        self.selector.as_ref().is_none_or(|selector| selector.matches(&facts) == Some(true))
    }
}
