//! The admin port: the API, the dashboard and monitoring. It sends nothing to displays.

mod api;
mod dashboard;
mod monitoring;
pub mod token;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::response::Response;
use hyper::Request;
use hyper::header::{self, HeaderValue};
use hyper::service::{Service, service_fn};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

use crate::api::budget::Budget;
use crate::api::seats::{Seat, Seats};
use crate::api::web::{self, Token};
use crate::config::Settings;
use crate::engine::Handle;
use crate::net::listen::accept_all;
use crate::net::tls::Tls;

const BUDGET_BYTES: usize = 8 << 20;
/// A browser may bring the cookies of other sites on the same host.
const MAX_HEADER_BYTES: usize = 64 * 1024;
/// Even if a display's text did become markup, it could run nothing and reach nowhere.
const CONTENT_POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub struct Admin {
    engine: Handle,
    token: Token,
    tls: Tls,
    is_leaving: AtomicBool,
    recent: monitoring::Recent,
    seats: Arc<Seats>,
    budget: Arc<Budget>,
}

impl Admin {
    pub fn new(settings: &Settings, engine: Handle, tls: Tls, max_connections: usize) -> Result<Self> {
        let (token, (is_leaving, recent)) = (Token::new(&token::read_or_make(settings)?), Default::default());
        let (seats, budget) = (Seats::new(max_connections), Budget::new(BUDGET_BYTES));
        Ok(Self { engine, token, tls, is_leaving, recent, seats, budget })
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
        accept_all(listener, |stream, address| {
            let (admin, router) = (self.clone(), router.clone());
            self.seats.spawn(address, |seat| async move {
                let service =
                    service_fn(|request: Request<_>| admin.respond(&router, &seat, request.map(drop)));
                web::serve(stream, &admin.tls, MAX_HEADER_BYTES, service).await
            });
        })
        .await;
    }

    /// No request changes anything, so a reply that there is no memory to keep is made again once there is.
    async fn respond(
        &self,
        router: &Router,
        seat: &Seat,
        request: Request<()>,
    ) -> Result<Response<web::Body>, Infallible> {
        let (service, mut memory) = (TowerToHyperService::new(router.clone()), self.budget.reserve());
        seat.touch();
        if self.token.is(web::token_in(request.headers()).as_deref()) {
            seat.trust();
        }
        loop {
            let (head, body) = service.call(request.clone().map(|()| Body::empty())).await?.into_parts();
            let bytes = to_bytes(body, usize::MAX).await.unwrap_or_default();
            let length = bytes.len();
            if memory.try_resize(length) {
                return Ok(Response::from_parts(head, web::reserved_body(bytes, memory, seat)));
            }
            drop(bytes);
            memory.resize(length).await;
        }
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
