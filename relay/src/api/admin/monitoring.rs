//! `/healthz` and `/metrics`. They need no token, and name no display.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use beckon_proto::api::Reply;
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::Admin;
use crate::inquiry::{Finding, Overview, Question};
use crate::metrics::METRICS;
use crate::shard::Task;

/// Answers are reused for this long, so that strangers cannot keep the relay busy.
const FRESH: Duration = Duration::from_secs(1);
const ANSWER_LIMIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Recent {
    trouble: TtlCache<Option<String>>,
    fleet: TtlCache<Option<Arc<Overview>>>,
}

#[derive(Default)]
struct TtlCache<T>(Mutex<Option<(Instant, T)>>);

impl<T: Clone> TtlCache<T> {
    async fn get(&self, find: impl Future<Output = T>) -> T {
        let mut last = self.0.lock().await;
        if let Some((_, value)) = last.as_ref().filter(|(at, _)| at.elapsed() < FRESH) {
            return value.clone();
        }
        let value = find.await;
        last.insert((Instant::now(), value)).1.clone()
    }
}

pub fn routes() -> Router<Arc<Admin>> {
    Router::new().route("/healthz", get(health)).route("/metrics", get(metrics))
}

/// Why a message would not be accepted now, if it would not.
async fn trouble(admin: &Admin) -> Option<String> {
    if admin.is_leaving.load(Ordering::Relaxed) {
        return Some("the relay is stopping".into());
    }
    let probe = async {
        match timeout(ANSWER_LIMIT, admin.engine.ask(Task::Probe)).await {
            Ok(Reply::Refused(refusal)) => Some(refusal.reason),
            Ok(_) => None,
            Err(_) => Some("a write to the outbox did not finish in time".into()),
        }
    };
    admin.recent.trouble.get(probe).await
}

async fn health(State(admin): State<Arc<Admin>>) -> (StatusCode, String) {
    let failing = |reason| (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n"));
    trouble(&admin).await.map_or((StatusCode::OK, "ok\n".into()), failing)
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    let survey = async {
        match timeout(ANSWER_LIMIT, admin.engine.inquire(Question::Overview)).await {
            Ok(Ok(Finding::Overview(overview))) => Some(Arc::new(overview)),
            _ => None,
        }
    };
    let (trouble, fleet) = tokio::join!(trouble(&admin), admin.recent.fleet.get(survey));
    (METRICS.render(trouble.is_none(), fleet.as_deref()))
        .map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}
