//! What the admin port's handlers share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use beckon_proto::admin::Overview;
use tokio::sync::watch;

use super::token;
use super::ttl_cache::TtlCache;
use crate::api::budget::Budget;
use crate::api::limiter::ConnectionLimiter;
use crate::api::web::Token;
use crate::config::{Settings, Webhook};
use crate::net::tls::Tls;
use crate::shard::Router;

const BUDGET_BYTES: usize = 8 << 20;

pub struct Admin {
    pub(super) router: Router,
    pub(super) webhooks: watch::Receiver<Vec<Webhook>>,
    pub(super) token: Token,
    pub(super) tls: Tls,
    pub(super) limiter: Arc<ConnectionLimiter>,
    pub(super) budget: Arc<Budget>,
    /// Why a message would not have been accepted, if it would not.
    pub(super) last_probe: TtlCache<Option<String>>,
    pub(super) last_overview: TtlCache<Option<Arc<Overview>>>,
    is_leaving: AtomicBool,
}

impl Admin {
    pub fn new(
        settings: &Settings,
        router: Router,
        webhooks: watch::Receiver<Vec<Webhook>>,
        tls: Tls,
        max_connections: usize,
    ) -> Result<Self> {
        Ok(Self {
            router,
            webhooks,
            token: Token::new(&token::read_or_make(settings)?),
            tls,
            limiter: ConnectionLimiter::new(max_connections),
            budget: Budget::new(BUDGET_BYTES),
            last_probe: TtlCache::default(),
            last_overview: TtlCache::default(),
            is_leaving: AtomicBool::new(false),
        })
    }

    /// From now on `/healthz` fails, so that a load balancer looks elsewhere.
    pub fn note_leaving(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.is_leaving.load(Ordering::Relaxed)
    }
}
