//! `/api/v1/`: who may ask, and the OpenAPI document.

mod endpoints;
mod failure;
mod parameters;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use beckon_proto::admin::LinkState;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;

use super::state::Admin;
use crate::api::web::token_in;
use failure::{Failure, Problem};

#[derive(OpenApi)]
#[openapi(
    info(title = "Beckon's admin API", description = "Reads a relay's displays, messages and sends. It changes nothing."),
    security(("admin_token" = [])),
    components(schemas(Problem, LinkState))
)]
struct Document;

pub fn routes(admin: &Arc<Admin>) -> Router<Arc<Admin>> {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .nest("/api/v1", endpoints::routes())
        .split_for_parts();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("admin_token", bearer);
    router
        .route_layer(middleware::from_fn_with_state(admin.clone(), require_token))
        .route("/api/v1/openapi.json", get(Json(document)))
}

async fn require_token(
    State(admin): State<Arc<Admin>>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    if admin.token.is(token_in(request.headers()).as_deref()) {
        return Ok(next.run(request).await);
    }
    let error = "this needs the admin token as a Bearer token; `beckon-relay token`, with the relay's settings, prints it".into();
    Err(Failure::Unauthorised(Problem { error }))
}
