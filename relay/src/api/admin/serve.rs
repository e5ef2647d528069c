//! Serving the admin port's connections.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::response::Response;
use hyper::Request;
use hyper::header::{self, HeaderValue};
use hyper::service::{Service, service_fn};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

use super::state::Admin;
use super::{api, dashboard, monitoring};
use crate::api::limiter::ConnectionPermit;
use crate::api::web;
use crate::net::listen::accept_all;

/// A browser may bring the cookies of other sites on the same host.
const MAX_HEADER_BYTES: usize = 64 * 1024;
/// Even if a display's text did become markup, it could run nothing and reach nowhere.
const CONTENT_POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

impl Admin {
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let routes = axum::Router::new()
            .merge(api::routes(&self))
            .merge(monitoring::routes())
            .merge(dashboard::routes())
            .layer(axum::middleware::map_response(harden))
            .with_state(self.clone());
        accept_all(listener, |stream, address| {
            let (admin, routes) = (self.clone(), routes.clone());
            self.limiter.spawn(address, |permit| async move {
                let service =
                    service_fn(|request: Request<_>| admin.respond(&routes, &permit, request.map(drop)));
                web::serve(stream, &admin.tls, MAX_HEADER_BYTES, service).await
            });
        })
        .await;
    }

    /// No request changes anything, so a reply that there is no memory to keep is made again once there is.
    async fn respond(
        &self,
        routes: &axum::Router,
        permit: &ConnectionPermit,
        request: Request<()>,
    ) -> Result<Response<web::Body>, Infallible> {
        let service = TowerToHyperService::new(routes.clone());
        let mut memory = self.budget.reserve();
        permit.touch();
        if self.token.is(web::token_in(request.headers()).as_deref()) {
            permit.trust();
        }
        loop {
            let (head, body) = service.call(request.clone().map(|()| Body::empty())).await?.into_parts();
            let bytes = to_bytes(body, usize::MAX).await.unwrap_or_default();
            let length = bytes.len();
            if memory.try_resize(length) {
                return Ok(Response::from_parts(head, web::reserved_body(bytes, memory, permit)));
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
