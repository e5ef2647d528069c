//! The HTTP port.

use std::convert::Infallible;
use std::sync::Arc;

use beckon_proto::api::{Dialect, Head, MAX_REQUEST_BYTES, Refusal, RefusalKind, Reply};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use tokio::net::TcpStream;

use super::access::{Caller, is_proxied};
use super::{Cms, LARGE_REQUEST_BYTES, REQUEST_LIMIT, too_large};
use crate::web::token_in;

const JSON: &str = "application/json";

pub async fn serve(cms: Arc<Cms>, stream: TcpStream, caller: Caller) -> anyhow::Result<()> {
    let service = service_fn(|request| async { Ok::<_, Infallible>(respond(&cms, caller, request).await) });
    crate::web::serve(stream, &cms.tls, service).await
}

async fn respond(cms: &Arc<Cms>, caller: Caller, request: Request<Incoming>) -> Response<String> {
    let (head, body) = request.into_parts();
    if head.method != Method::POST {
        return response(
            StatusCode::METHOD_NOT_ALLOWED,
            "text/plain",
            "This port takes POST requests from a CMS.".into(),
        );
    }
    let admitted = cms
        .access
        .check(caller, token_in(&head.headers).as_deref(), is_proxied(&head.headers))
        .and_then(|()| refuse_web_pages(&head.headers));
    let is_large = body.size_hint().upper().is_none_or(|size| size > LARGE_REQUEST_BYTES as u64);
    let _large_turn = match admitted.is_ok() && is_large {
        true => cms.pool(caller).large_requests.acquire().await.ok(),
        false => None,
    };
    let bytes = match admitted {
        Ok(()) => read_body(body).await,
        Err(refusal) => Err(refusal),
    };
    let head = bytes.as_deref().map_err(Refusal::clone).and_then(Head::read);
    let dialect = head.as_ref().map_or(Dialect::Xibo, Head::dialect);
    match (dialect, cms.answer(head.and_then(Head::into_request), caller).await) {
        (Dialect::Xibo, Reply::Accepted { .. }) => response(StatusCode::CREATED, "text/plain", String::new()),
        (Dialect::Xibo, Reply::Refused(refusal)) => {
            response(status_of(&refusal), "text/plain; charset=utf-8", refusal.reason)
        }
        (_, reply) => {
            let status =
                if let Reply::Refused(refusal) = &reply { status_of(refusal) } else { StatusCode::OK };
            response(status, JSON, reply.to_frame(dialect))
        }
    }
}

/// A page can make a browser POST anywhere, but not as JSON, and not without naming its origin.
fn refuse_web_pages(headers: &HeaderMap) -> Result<(), Refusal> {
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    if headers.contains_key(ORIGIN) {
        Err(Refusal::new(RefusalKind::Forbidden, "requests from web pages are refused"))
    } else if media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case(JSON)) {
        Ok(())
    } else {
        Err(Refusal::invalid("a request needs the header Content-Type: application/json"))
    }
}

async fn read_body(body: Incoming) -> Result<Bytes, Refusal> {
    if body.size_hint().lower() > MAX_REQUEST_BYTES as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(REQUEST_LIMIT, Limited::new(body, MAX_REQUEST_BYTES).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        _ => Err(Refusal::invalid("the body of the request did not arrive")),
    }
}

fn status_of(refusal: &Refusal) -> StatusCode {
    match refusal.kind {
        RefusalKind::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
        RefusalKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        RefusalKind::Forbidden => StatusCode::FORBIDDEN,
        RefusalKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        RefusalKind::InDoubt => StatusCode::GATEWAY_TIMEOUT,
    }
}

fn response(status: StatusCode, media_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    if !response.body().is_empty() {
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    }
    response
}
