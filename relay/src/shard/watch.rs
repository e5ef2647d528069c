//! What one webhook wants to hear of, as a shard needs to know it.

use std::time::Duration;

use beckon_proto::api::{Presence, Tag};
use beckon_proto::selector::{DisplayFacts, Selector};
use beckon_proto::{Channel, Timestamp};
use serde::{Deserialize, Serialize};

use crate::config::{Webhook, WebhookEvent};

#[derive(Clone, Serialize, Deserialize)]
pub struct Watch {
    pub webhook: Tag,
    pub events: Vec<WebhookEvent>,
    pub offline_after: Duration,
    selector: Option<Selector>,
}

/// A display, with all that a selector may ask.
pub struct WatchedDisplay {
    pub channel: Channel,
    pub name: Option<String>,
    pub groups: Vec<String>,
    pub presence: Option<Presence>,
}

impl WatchedDisplay {
    /// `known` is the core's view of the channel.
    pub fn read(
        reader: crate::store::Reader<'_>,
        channel: Channel,
        known: Option<Presence>,
    ) -> rusqlite::Result<Self> {
        Ok(Self {
            name: reader.name_of(channel.as_str())?,
            groups: reader.groups_of(channel.as_str())?,
            presence: reader.presence(&channel, known)?,
            channel,
        })
    }
}

impl Watch {
    pub fn of(webhook: &Webhook) -> Self {
        let Webhook { key, events, offline_after, selector, .. } = webhook.clone();
        Self { webhook: key, events, offline_after, selector }
    }

    pub fn covers(&self, display: &WatchedDisplay, now: Timestamp) -> bool {
        let facts = DisplayFacts {
            name: display.name.as_deref().unwrap_or_default(),
            is_agent: display.channel.is_agent(),
            is_in: &|wanted| display.groups.iter().any(|group| group.eq_ignore_ascii_case(wanted.as_str())),
            presence: Some((now, display.presence.as_ref())),
        };
        self.selector.as_ref().is_none_or(|selector| selector.matches(&facts) == Some(true))
    }
}
