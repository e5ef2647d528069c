//! What the CMS's HTTP port and the admin port share.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::AUTHORIZATION;
use hyper::server::conn::http1;
use hyper::service::Service;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

use crate::api::budget::Reservation;
use crate::api::limiter::ConnectionPermit;
use crate::net::tls::Tls;

/// For the TLS handshake, and for each request's headers.
const OPENING_LIMIT: Duration = Duration::from_secs(30);

pub type Body = Full<Bytes>;

pub async fn serve<S>(stream: TcpStream, tls: &Tls, max_header_bytes: usize, service: S) -> Result<()>
where
    S: Service<Request<Incoming>, Response = Response<Body>, Error = Infallible>,
{
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(OPENING_LIMIT)
        .max_buf_size(max_header_bytes)
        .half_close(true);
    let Some(config) = tls.current() else {
        return Ok(server.serve_connection(TokioIo::new(stream), service).await?);
    };
    let handshake = TlsAcceptor::from(config).accept(stream);
    let stream = tokio::time::timeout(OPENING_LIMIT, handshake).await??;
    Ok(server.serve_connection(TokioIo::new(stream), service).await?)
}

/// A reply's body, which keeps its memory reserved until it is written. A client that is too slow is disconnected.
pub fn reserved_body(bytes: Bytes, mut memory: Reservation, permit: &ConnectionPermit) -> Body {
    struct Watched {
        bytes: Bytes,
        _until_written: oneshot::Sender<()>,
    }

    impl AsRef<[u8]> for Watched {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    if memory.is_empty() {
        return bytes.into();
    }
    // Hyper drops the body once it is written, and with it the sender.
    let (until_written, written) = oneshot::channel();
    let permit = permit.clone();
    memory.start_clock();
    tokio::spawn(async move {
        if memory.wait_for(written).await.is_none() {
            permit.close();
        }
    });
    Bytes::from_owner(Watched { bytes, _until_written: until_written }).into()
}

/// A Bearer token, or a Basic password.
pub fn token_in(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().to_owned()),
        "basic" => {
            let decoded = BASE64_STANDARD.decode(value.trim()).ok()?;
            let (_user, password) = str::from_utf8(&decoded).ok()?.split_once(':')?;
            Some(password.to_owned())
        }
        _ => None,
    }
}

/// A secret that can be checked without its time giving it away.
#[derive(Clone, Copy)]
pub struct Token([u8; 32]);

impl Token {
    pub fn new(text: &str) -> Self {
        Self(Sha256::digest(text).into())
    }

    pub fn is(self, presented: Option<&str>) -> bool {
        presented.is_some_and(|text| self.0.ct_eq(&Self::new(text).0).into())
    }
}
