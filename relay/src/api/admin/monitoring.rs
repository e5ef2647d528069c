//! `/healthz` and `/metrics`. They need no token, and name no display.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use tokio::time::timeout;

use super::state::Admin;
use crate::metrics::METRICS;
use crate::shard::requests::{Probe, ReadOverview};

const ANSWER_LIMIT: Duration = Duration::from_secs(3);

pub fn routes() -> Router<Arc<Admin>> {
    Router::new().route("/healthz", get(health)).route("/metrics", get(metrics))
}

/// Why a message would not be accepted now, if it would not.
async fn fault(admin: &Admin) -> Option<String> {
    if admin.is_leaving() {
        return Some("the relay is stopping".into());
    }
    let probe = async {
        match timeout(ANSWER_LIMIT, admin.router.send(Probe)).await {
            Ok(Ok(())) => None,
            Ok(Err(refusal)) => Some(refusal.reason),
            Err(_) => Some("a write to the outbox did not finish in time".into()),
        }
    };
    admin.last_probe.get(probe).await
}

async fn health(State(admin): State<Arc<Admin>>) -> (StatusCode, String) {
    match fault(&admin).await {
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> Response {
    let overview = async {
        let answered = timeout(ANSWER_LIMIT, admin.router.send(ReadOverview)).await.ok()?;
        answered.ok().map(Arc::new)
    };
    let (fault, overview) = tokio::join!(fault(&admin), admin.last_overview.get(overview));
    match METRICS.render(fault.is_none(), overview.as_deref()) {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
