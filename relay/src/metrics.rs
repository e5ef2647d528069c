//! This process's figures, for Prometheus. No label names a display.

use std::sync::LazyLock;

use beckon_proto::State;
use beckon_proto::admin::{DELAY_BOUNDS_MS, Overview, WebhookBacklog};
use beckon_proto::api::RefusalKind;
use prometheus::core::Collector;
use prometheus::{Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, TextEncoder};

use crate::store::{CommitEffects, PresenceEvent};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

const REFUSALS: [&str; 5] = ["invalid", "too_large", "forbidden", "unavailable", "in_doubt"];

pub struct Metrics {
    registry: Registry,
    accepted: IntCounter,
    outcomes: IntCounterVec,
    delays: Histogram,
    refusals: IntCounterVec,
    connects: IntCounter,
    disconnects: IntCounter,
    pub overrun: IntCounter,
    pub key_announcements: IntCounter,
    pub connections: Gauge,
    pub max_connections: Gauge,
    pub max_messages: Gauge,
    pub shards: Gauge,
    webhook_waiting: Gauge,
    webhook_given_up: Gauge,
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let registered = metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric));
    registered.expect("each name is valid and is used once")
}

impl Metrics {
    fn new() -> Self {
        let registry = Registry::new();
        let counter = |name, help| register(&registry, IntCounter::new(name, help));
        let gauge = |name, help| register(&registry, Gauge::new(name, help));
        // A series that begins at 1 would hide its first event from `increase`.
        let counters = |name, help, label, values: &[&str]| {
            let counters = register(&registry, IntCounterVec::new(Opts::new(name, help), &[label]));
            values.iter().for_each(|value| drop(counters.with_label_values(&[value])));
            counters
        };
        let final_states: Vec<_> = (State::ALL.into_iter())
            .filter(|state| !matches!(state, State::Queued | State::Received))
            .map(State::as_str)
            .collect();
        let delays =
            HistogramOpts::new("beckon_delivery_seconds", "From acceptance until the display confirmed it.")
                .buckets(DELAY_BOUNDS_MS.map(seconds).into());
        Self {
            accepted: counter("beckon_messages_accepted_total", "Messages put in the outbox."),
            outcomes: counters(
                "beckon_outcomes_total",
                "Messages that became final.",
                "state",
                &final_states,
            ),
            delays: register(&registry, Histogram::with_opts(delays)),
            refusals: counters(
                "beckon_requests_refused_total",
                "Refused on the CMS ports.",
                "kind",
                &REFUSALS,
            ),
            connects: counter("beckon_display_connects_total", "Times that a display came online."),
            disconnects: counter("beckon_display_disconnects_total", "Times that a display went offline."),
            key_announcements: counter(
                "beckon_key_announcements_total",
                "WebSocket keys that a CMS announced.",
            ),
            overrun: counter(
                "beckon_pace_overrun_messages_total",
                "Bulk messages that were found to have no turn before their timeout, even at pace_ceiling.",
            ),
            connections: gauge("beckon_connections", "Open on this relay's display ports."),
            max_connections: gauge("beckon_connections_limit", "What the limit on open files allows."),
            max_messages: gauge(
                "beckon_outbox_limit_messages",
                "How many messages may wait, by outbox_max_messages or by memory.",
            ),
            shards: gauge("beckon_shards", "The shards that this relay runs."),
            webhook_waiting: gauge("beckon_webhook_waiting_messages", "Not yet delivered to their webhooks."),
            webhook_given_up: gauge("beckon_webhook_given_up_messages", "Set aside or dropped."),
            registry,
        }
    }

    pub fn count(&self, effects: &CommitEffects) {
        self.accepted.inc_by(effects.accepted);
        if !effects.delays_ms.is_empty() {
            let delays = self.delays.local();
            for &delay in &effects.delays_ms {
                delays.observe(seconds(delay));
            }
        }
        for (_, _, event) in &effects.presence {
            match event {
                PresenceEvent::CameOnline(_) => self.connects.inc(),
                PresenceEvent::WentOffline(_) => self.disconnects.inc(),
            }
        }
        let mut outcomes = [0; State::ALL.len()];
        for message in &effects.finished {
            outcomes[message.state as usize] += 1;
        }
        for (state, count) in State::ALL.into_iter().zip(outcomes).filter(|&(_, count)| count > 0) {
            self.outcomes.with_label_values(&[state.as_str()]).inc_by(count);
        }
    }

    pub fn set_webhook_backlogs(&self, backlogs: &[WebhookBacklog]) {
        let sum = |count: fn(&WebhookBacklog) -> u32| f64::from(backlogs.iter().map(count).sum::<u32>());
        self.webhook_waiting.set(sum(|backlog| backlog.waiting));
        self.webhook_given_up.set(sum(|backlog| backlog.set_aside + backlog.dropped));
    }

    pub fn count_refusal(&self, kind: RefusalKind) {
        self.refusals.with_label_values(&[REFUSALS[kind as usize]]).inc();
    }

    /// The fleet's figures are left out if they could not be read.
    pub fn render(&self, is_healthy: bool, fleet: Option<&Overview>) -> prometheus::Result<String> {
        let moment = Registry::new();
        let gauge = |name, help, value| register(&moment, Gauge::new(name, help)).set(value);
        gauge("beckon_healthy", "1 if /healthz succeeds.", is_healthy.into());
        if let Some(Overview { online, offline, outbox, .. }) = fleet {
            gauge("beckon_displays_online", "In the whole fleet.", *online as f64);
            gauge("beckon_displays_offline", "Known to a CMS, and not connected.", *offline as f64);
            gauge("beckon_outbox_messages", "Messages that are not final.", outbox.messages as f64);
            gauge("beckon_outbox_paced_messages", "Bulk messages that wait their turn.", outbox.paced as f64);
            gauge(
                "beckon_outbox_drain_seconds",
                "How long the paced messages will take.",
                outbox.drain_seconds,
            );
        }
        TextEncoder::new().encode_to_string(&[moment.gather(), self.registry.gather()].concat())
    }
}

fn seconds(ms: u32) -> f64 {
    f64::from(ms) / 1000.0
}
