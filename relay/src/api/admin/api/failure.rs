//! How the API's errors look.

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::response::{IntoResponse, Response};
use beckon_proto::api::Refusal;
use hyper::StatusCode;
use hyper::header::WWW_AUTHENTICATE;
use serde::Serialize;
use utoipa::{IntoResponses, ToSchema};

#[derive(Serialize, ToSchema)]
pub struct Problem {
    pub error: String,
}

#[derive(IntoResponses)]
pub enum Failure {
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
    pub fn invalid(error: impl Into<String>) -> Self {
        Self::Invalid(Problem { error: error.into() })
    }

    pub fn unknown(what: &str) -> Self {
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
