//! Having the shards look for conditions, and gathering their occurrences into few messages.

use std::time::Duration;

use beckon_proto::api::Refusal;
use beckon_sys::wall_clock;
use tokio::time::{Instant, sleep};

use super::payload;
use crate::config::{Webhook, WebhookEvent};
use crate::metrics::METRICS;
use crate::shard::requests::{
    ChangeBacklog, FindChanges, ForgetOccurrences, Occurrences, ReadBacklogs, ReadOccurrences, RecordChanges,
    SetOutcomeScope,
};
use crate::shard::{Router, Watch};
use crate::store::webhooks::{BacklogChange, OutcomeScope};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const LONGEST_BETWEEN_SCANS: Duration = Duration::from_secs(10);
/// Occurrences that keep coming go after this many times the usual quiet.
const MOST_QUIETS: u32 = 3;

/// With no webhooks, it returns once the shards make no more occurrences.
pub async fn run(router: &Router, webhooks: &[Webhook], heartbeat: Duration) {
    while router.send(SetOutcomeScope(scope_of(webhooks))).await.is_err() {
        sleep(LOOK_EVERY).await;
    }
    let Some(soonest) = webhooks.iter().map(|webhook| webhook.offline_after).min() else { return };
    tracing::info!(webhooks = webhooks.len(), "watching the fleet for webhooks");
    let scan_every = LONGEST_BETWEEN_SCANS.min(soonest / 4);
    // A site's displays are found to be gone one by one, over the length of a heartbeat.
    let quiet = heartbeat.min(soonest).max(2 * scan_every);
    let mut gatherer = Gatherer {
        router,
        webhooks,
        watches: webhooks.iter().map(Watch::of).collect(),
        window: Window { quiet, open: None },
    };
    let mut scan_at = Instant::now();
    loop {
        if scan_at <= Instant::now() {
            // The next scan finds whatever this one could not record.
            drop(gatherer.scan().await);
            scan_at = Instant::now() + scan_every;
        }
        if gatherer.gather().await != Ok(true) {
            sleep(LOOK_EVERY).await;
        }
    }
}

fn scope_of(webhooks: &[Webhook]) -> OutcomeScope {
    let scope = |event: &WebhookEvent| match event {
        WebhookEvent::Outcome => OutcomeScope::All,
        WebhookEvent::Problem => OutcomeScope::Problems,
        WebhookEvent::Offline | WebhookEvent::Online => OutcomeScope::None,
    };
    webhooks.iter().flat_map(|webhook| &webhook.events).map(scope).max().unwrap_or(OutcomeScope::None)
}

/// It holds nothing that a crash could lose: occurrences stay in their shards until their messages are stored.
struct Gatherer<'a> {
    router: &'a Router,
    webhooks: &'a [Webhook],
    watches: Vec<Watch>,
    window: Window,
}

impl Gatherer<'_> {
    async fn scan(&self) -> Result<(), Refusal> {
        loop {
            let changes = self.router.send(FindChanges(self.watches.clone())).await?;
            let count = changes.len();
            if count > 0 {
                self.router.send(RecordChanges(changes)).await?;
            }
            if count < FindChanges::MAX {
                return Ok(());
            }
        }
    }

    /// Returns whether there is more to gather at once.
    async fn gather(&mut self) -> Result<bool, Refusal> {
        let keys = self.webhooks.iter().map(|webhook| webhook.key).collect();
        let backlogs = self.router.send(ReadBacklogs(keys)).await?;
        METRICS.set_webhook_backlogs(&backlogs.each);
        let from = backlogs.cursors;
        let read = ReadOccurrences {
            watches: self.watches.clone(),
            after: from.clone(),
            limit: payload::MAX_ITEMS as u32,
        };
        let Occurrences { occurrences, through, has_more, lost } = self.router.send(read).await?;

        let has_news = through.iter().sum::<i64>() > from.iter().sum();
        let alerts =
            occurrences.iter().filter(|occurrence| occurrence.event != WebhookEvent::Outcome).count();
        if !has_news || (!has_more && self.window.stays_open(alerts)) {
            return Ok(false);
        }
        if lost > 0 {
            tracing::warn!(lost, "outcomes came too fast for the webhooks, which will not hear of some");
        }
        let now = wall_clock();
        let messages =
            self.webhooks.iter().flat_map(|webhook| payload::compose(webhook, &occurrences, now)).collect();
        self.router
            .send(ChangeBacklog(BacklogChange::Add { from, to: through, messages, at: now.0 }))
            .await?;
        self.window.open = None;
        // The cursors are read again, since another relay's messages may have been taken in place of these.
        let gathered = self.router.send(ReadBacklogs(Vec::new())).await?.cursors;
        self.router.send(ForgetOccurrences(gathered)).await?;
        Ok(has_more)
    }
}

/// Holds alerts back until no more have come for a while.
struct Window {
    quiet: Duration,
    open: Option<OpenWindow>,
}

struct OpenWindow {
    opened: Instant,
    alerts: usize,
    last_alert: Instant,
}

impl Window {
    /// `alerts` is how many wait.
    fn stays_open(&mut self, alerts: usize) -> bool {
        let now = Instant::now();
        let open = self.open.get_or_insert(OpenWindow { opened: now, alerts, last_alert: now });
        if alerts != open.alerts {
            open.alerts = alerts;
            open.last_alert = now;
        }
        alerts > 0 && now < open.last_alert + self.quiet && now < open.opened + MOST_QUIETS * self.quiet
    }
}
