//! The link over `ws` or `wss`, directly or through the proxy in `HTTPS_PROXY`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use beckon_proto::link::{MAX_DOWNSTREAM_BYTES, Opening};
use beckon_proto::seal::xibo::UNSEALED;
use beckon_proto::{Body, Channel, to_json};
use beckon_sys::address::host_and_port;
use beckon_sys::tls;
use futures_util::{SinkExt, StreamExt};
use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};
use tower_service::Service;
use url::Url;

use super::connection::{CLOSED, Never, Queues, connect_directly};
use crate::TransportEvent;
use crate::error::ErrorKind;

const UNKNOWN_KEY: &str =
    "the relay does not know the CMS's WebSocket key; run the CMS's Daily Maintenance task";

trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub async fn run(
    url: Url,
    key: String,
    channel: Channel,
    limit: Duration,
    mut queues: Queues,
) -> Result<Never> {
    let tcp = connect(&url, limit).await?;
    let opened = tokio::time::timeout(limit, open(&url, tcp)).await;
    let mut socket = opened.map_err(|_| {
        ErrorKind::Silence.because("the server accepted the connection, and then said nothing")
    })??;
    let is_stock = !channel.is_agent();
    socket.send(Message::text(to_json(&Opening::Init { key, channel }))).await?;
    let mut has_received = false;
    loop {
        let message = tokio::select! {
            biased;
            Some(frame) = queues.frames.recv() => {
                socket.send(Message::text(frame)).await?;
                continue;
            }
            message = socket.next() => message,
        };
        match message {
            Some(Ok(Message::Text(text))) => queues.events.send(interpret(&text, is_stock)?).await?,
            // Neither XMR nor we say why we hang up on a player.
            None | Some(Err(_) | Ok(Message::Close(_))) if is_stock && !has_received => {
                bail!(ErrorKind::BadKey.because(UNKNOWN_KEY))
            }
            None | Some(Err(_) | Ok(Message::Close(_))) => bail!(ErrorKind::Closed.because(CLOSED)),
            Some(Ok(_)) => {}
        }
        has_received = true;
    }
}

fn interpret(text: &str, is_stock: bool) -> Result<TransportEvent> {
    if text == Channel::HEARTBEAT {
        return Ok(TransportEvent::Heartbeat);
    }
    if is_stock {
        return Ok(TransportEvent::Bare(Body { key: UNSEALED.into(), message: text.into() }));
    }
    let frame = serde_json::from_str(text).context("the relay sent a malformed link frame")?;
    Ok(TransportEvent::Frame(frame))
}

async fn open(url: &Url, tcp: TcpStream) -> Result<WebSocketStream<Box<dyn Stream>>> {
    tcp.set_nodelay(true)?;
    let stream: Box<dyn Stream> = if url.scheme() == "wss" {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned())?;
        let connector = TlsConnector::from(Arc::new(tls::client_config(url)?));
        let secured = connector.connect(name, tcp).await;
        Box::new(secured.map_err(|error| ErrorKind::Tls.because(format_args!("TLS failed: {error}")))?)
    } else {
        Box::new(tcp)
    };
    let config = WebSocketConfig::default()
        .read_buffer_size(4096)
        .max_frame_size(Some(MAX_DOWNSTREAM_BYTES))
        .max_message_size(Some(MAX_DOWNSTREAM_BYTES));
    match client_async_with_config(url.as_str(), stream, Some(config)).await {
        Ok((socket, _)) => Ok(socket),
        Err(Error::Http(response)) => Err(ErrorKind::HttpStatus
            .because(format_args!("the server answered {} in place of a WebSocket", response.status()))
            .into()),
        Err(error) => Err(error).context("there is no WebSocket there"),
    }
}

/// Plain `ws` is tunnelled as well, since few proxies pass on an upgrade.
async fn connect(url: &Url, limit: Duration) -> Result<TcpStream> {
    let target: Uri = format!("https://{}", host_and_port(url)).parse()?;
    let Some(proxy) = Matcher::from_env().intercept(&target) else {
        return connect_directly(url, limit).await;
    };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    let failed = |cause: &dyn std::fmt::Display| {
        ErrorKind::Proxy.because(format_args!("the proxy at {} failed: {cause:#}", proxy.uri()))
    };
    let tunnelled =
        tokio::time::timeout(2 * limit, tunnel.call(target)).await.map_err(|error| failed(&error))?;
    Ok(tunnelled.map_err(|error| failed(&anyhow::Error::from(error)))?.into_inner())
}
