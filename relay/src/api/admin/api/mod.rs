//! `/api/v1/`: who may ask, how errors look, and the OpenAPI document.

mod endpoints;
mod parameters;

use std::sync::Arc;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use beckon_proto::api::Refusal;
use hyper::StatusCode;
use hyper::header::WWW_AUTHENTICATE;
use serde::Serialize;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::{IntoResponses, OpenApi, ToSchema};
use utoipa_axum::router::OpenApiRouter;

use super::Admin;
use crate::api::web::token_in;

#[derive(OpenApi)]
#[openapi(
    info(title = "Beckon's admin API", description = "Reads a relay's displays, messages and sends. It changes nothing."),
    security(("admin_token" = [])),
    components(schemas(Problem, crate::inquiry::Link))
)]
struct Document;

#[derive(Serialize, ToSchema)]
struct Problem {
    error: String,
}

#[derive(IntoResponses)]
enum Failure {
    /// A parameter is not valid.
    #[response(status = 400)]
    Invalid(Problem),
    /// The admin token is missing or wrong.
    #[response(status = 401)]
    Unauthorised(Problem),
    /// The relay has no record of it.
    #[response(status = 404)]
    Unknown(Problem),
    /// The outbox cannot be read at present.
    #[response(status = 503)]
    Unavailable(Problem),
}

impl Failure {
    fn invalid(error: impl Into<String>) -> Self {
        Self::Invalid(Problem { error: error.into() })
    }

    fn unknown(what: &str) -> Self {
        Self::Unknown(Problem { error: format!("the relay has no record of that {what}") })
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Self::Invalid(problem) => (StatusCode::BAD_REQUEST, Json(problem)).into_response(),
            Self::Unauthorised(problem) => {
                (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], Json(problem)).into_response()
            }
            Self::Unknown(problem) => (StatusCode::NOT_FOUND, Json(problem)).into_response(),
            Self::Unavailable(problem) => (StatusCode::SERVICE_UNAVAILABLE, Json(problem)).into_response(),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Unavailable(Problem { error: refusal.reason })
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Self {
        Self::invalid(rejection.body_text())
    }
}

impl From<PathRejection> for Failure {
    fn from(rejection: PathRejection) -> Self {
        Self::invalid(rejection.body_text())
    }
}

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
