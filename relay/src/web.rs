//! What the CMS's HTTP port and the admin port share.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::body::{Body, Incoming};
use hyper::header::AUTHORIZATION;
use hyper::server::conn::http1;
use hyper::service::Service;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::tls::Tls;

/// For the TLS handshake, and for each request's headers.
const OPENING_LIMIT: Duration = Duration::from_secs(30);
const MAX_HEADER_BYTES: usize = 64 * 1024;

pub async fn serve<S, B>(stream: TcpStream, tls: &Tls, service: S) -> Result<()>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible>,
    B: Body<Error: std::error::Error + Send + Sync + 'static> + 'static,
{
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(OPENING_LIMIT)
        .max_buf_size(MAX_HEADER_BYTES)
        .half_close(true);
    let Some(config) = tls.current() else {
        return Ok(server.serve_connection(TokioIo::new(stream), service).await?);
    };
    let stream = tokio::time::timeout(OPENING_LIMIT, TlsAcceptor::from(config).accept(stream)).await??;
    Ok(server.serve_connection(TokioIo::new(stream), service).await?)
}

/// A Bearer token, or a Basic password.
pub fn token_in(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().to_owned()),
        "basic" => {
            let user_and_password = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
            Some(user_and_password.split_once(':')?.1.to_owned())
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
