//! The HTTP port.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use beckon_proto::api::{Dialect, MAX_REQUEST_BYTES, Refusal, RefusalKind, Reply};
use beckon_proto::buffer::append_capped;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use tokio::net::TcpStream;

use super::access::Caller;
use super::handler::Answer;
use super::{Cms, too_large};
use crate::api::budget::Reservation;
use crate::api::limiter::ConnectionPermit;
use crate::api::web::{self, Body, token_in};
use crate::net::forwarded::is_proxied;

const JSON: &str = "application/json";
/// Each connection may hold this much outside the budget.
const MAX_HEADER_BYTES: usize = 16 * 1024;

impl Cms {
    pub fn serve_http(self: &Arc<Self>, stream: TcpStream, address: SocketAddr) {
        self.serve(stream, address, serve);
    }
}

async fn serve(
    cms: Arc<Cms>,
    stream: TcpStream,
    caller: Caller,
    permit: ConnectionPermit,
) -> anyhow::Result<()> {
    let service =
        service_fn(|request| async { Ok::<_, Infallible>(respond(&cms, caller, &permit, request).await) });
    web::serve(stream, &cms.tls, MAX_HEADER_BYTES, service).await
}

async fn respond(
    cms: &Cms,
    caller: Caller,
    permit: &ConnectionPermit,
    request: Request<Incoming>,
) -> Response<Body> {
    if request.method() != Method::POST {
        let text = "This port takes POST requests from a CMS.".into();
        return response(StatusCode::METHOD_NOT_ALLOWED, "text/plain", text).map(Body::from);
    }
    let mut memory = cms.budget.reserve();
    let (dialect, answer) = match receive(cms, caller, permit, request, &mut memory).await {
        Ok(bytes) => permit.keep_during(cms.handler.answer(bytes, &mut memory)).await,
        Err(refusal) => (Dialect::Xibo, Err(refusal)),
    };
    let answer = answer.unwrap_or_else(|refusal| Answer::refusal(refusal, caller.address));
    let response = render(dialect, answer);
    memory.resize(response.body().len()).await;
    response.map(|text| web::reserved_body(text.into(), memory, permit))
}

async fn receive(
    cms: &Cms,
    caller: Caller,
    permit: &ConnectionPermit,
    request: Request<Incoming>,
    memory: &mut Reservation,
) -> Result<Vec<u8>, Refusal> {
    let (head, body) = request.into_parts();
    let token = token_in(&head.headers);
    cms.access.check(caller, token.as_deref(), is_proxied(&head.headers)).await?;
    refuse_web_pages(&head.headers)?;
    permit.trust();
    permit.touch();
    memory.start_clock();
    read_body(body, memory).await
}

fn render(dialect: Dialect, answer: Answer) -> Response<String> {
    match (dialect, answer) {
        (Dialect::Xibo, Answer::Reply(Reply::Accepted { .. })) => {
            response(StatusCode::CREATED, "text/plain", String::new())
        }
        (Dialect::Xibo, Answer::Reply(Reply::Refused(refusal))) => {
            response(status_of(&refusal), "text/plain; charset=utf-8", refusal.reason)
        }
        (_, Answer::Reply(Reply::Refused(refusal))) => {
            response(status_of(&refusal), JSON, Reply::Refused(refusal).to_frame(dialect))
        }
        (_, answer) => response(StatusCode::OK, JSON, answer.into_frame(dialect)),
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

/// Memory is reserved as the body arrives, so that a stated length alone costs nothing.
async fn read_body(mut body: Incoming, memory: &mut Reservation) -> Result<Vec<u8>, Refusal> {
    let mut bytes = Vec::new();
    loop {
        if bytes.len() as u64 + body.size_hint().lower() > MAX_REQUEST_BYTES as u64 {
            return Err(too_large());
        }
        let Some(next) = memory.wait_for(body.frame()).await else {
            return Err(Refusal::unavailable("the body of the request did not arrive in time"));
        };
        let Some(frame) = next else { return Ok(bytes) };
        let frame = frame.map_err(|_| Refusal::invalid("the body of the request did not arrive"))?;
        let piece = frame.into_data().unwrap_or_default();
        let to_come = body.size_hint().upper().map_or(MAX_REQUEST_BYTES, |left| left as usize);
        append_capped(&mut bytes, &piece, to_come);
        memory.resize(bytes.capacity()).await;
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
