//! The admin port: the API, the dashboard and monitoring. It sends nothing to displays.

mod api;
mod dashboard;
mod monitoring;
pub mod token;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use axum::Router;
use axum::response::Response;
use hyper::header::{self, HeaderValue};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::config::Settings;
use crate::engine::Handle;
use crate::listen::accept_all;
use crate::tls::Tls;
use crate::web::{self, Token};

const MAX_CONNECTIONS: usize = 128;
/// Even if a display's text did become markup, it could run nothing and reach nowhere.
const CONTENT_POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub struct Admin {
    engine: Handle,
    token: Token,
    tls: Tls,
    is_leaving: AtomicBool,
    recent: monitoring::Recent,
}

impl Admin {
    pub fn new(settings: &Settings, engine: Handle, tls: Tls) -> Result<Self> {
        let (token, (is_leaving, recent)) = (Token::new(&token::read_or_make(settings)?), Default::default());
        Ok(Self { engine, token, tls, is_leaving, recent })
    }

    /// From now on `/healthz` fails, so that a load balancer looks elsewhere.
    pub fn note_leaving(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let router = Router::new()
            .merge(api::routes(&self))
            .merge(monitoring::routes())
            .merge(dashboard::routes())
            .layer(axum::middleware::map_response(harden))
            .with_state(self.clone());
        let seats = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        accept_all(listener, |stream, address| {
            let Ok(seat) = seats.clone().try_acquire_owned() else {
                return tracing::warn!(%address, "refused a connection: too many are open on the admin port");
            };
            let (tls, service) = (self.tls.clone(), TowerToHyperService::new(router.clone()));
            tokio::spawn(async move {
                if let Err(error) = web::serve(stream, &tls, service).await {
                    tracing::debug!(%address, %error, "an admin connection ended");
                }
                drop(seat);
            });
        })
        .await;
    }
}

async fn harden(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
