//! The link over `ws` or `wss`, directly or through the proxy in `HTTPS_PROXY`.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use beckon_host::address::host_and_port;
use beckon_host::tls;
use beckon_proto::link::{MAX_DOWNSTREAM_BYTES, Opening};
use beckon_proto::seal::xibo::UNSEALED;
use beckon_proto::{Body, Channel, to_json};
use futures_util::{SinkExt, StreamExt};
use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{WebSocketStream, client_async_with_config};
use tower_service::Service;
use url::Url;

use super::{CLOSED, CONNECT_LIMIT, Ends, Never};
use crate::device::Heard;

trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub async fn talk(url: Url, key: String, channel: Channel, mut ends: Ends) -> Result<Never> {
    // A proxy and TLS each add round trips.
    let opened = tokio::time::timeout(3 * CONNECT_LIMIT, open(&url)).await;
    let mut socket = opened.map_err(|_| anyhow!("the connection attempt timed out"))??;
    let is_stock = !channel.is_agent();
    socket.send(Message::text(to_json(&Opening::Init { key, channel }))).await?;
    loop {
        tokio::select! {
            biased;
            Some(frame) = ends.to_say.recv() => socket.send(Message::text(frame)).await?,
            message = socket.next() => match message.context(CLOSED)?.context(CLOSED)? {
                Message::Text(text) if text == Channel::HEARTBEAT => ends.heard.send(Heard::Heartbeat).await?,
                Message::Text(text) if is_stock => {
                    ends.heard.send(Heard::Bare(Body { key: UNSEALED.into(), message: text.to_string() })).await?;
                }
                Message::Text(text) => {
                    let frame = serde_json::from_str(&text).context("the relay sent a malformed link frame")?;
                    ends.heard.send(Heard::Frame(frame)).await?;
                }
                Message::Close(_) => bail!(CLOSED),
                _ => {}
            },
        }
    }
}

async fn open(url: &Url) -> Result<WebSocketStream<Box<dyn Stream>>> {
    let tcp = connect(url).await?;
    tcp.set_nodelay(true)?;
    let stream: Box<dyn Stream> = if url.scheme() == "wss" {
        let name =
            ServerName::try_from(url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned())?;
        Box::new(
            TlsConnector::from(Arc::new(tls::client_config(url)?))
                .connect(name, tcp)
                .await
                .context("TLS failed")?,
        )
    } else {
        Box::new(tcp)
    };
    let config = WebSocketConfig::default()
        .read_buffer_size(4096)
        .max_frame_size(Some(MAX_DOWNSTREAM_BYTES))
        .max_message_size(Some(MAX_DOWNSTREAM_BYTES));
    let (socket, _) =
        client_async_with_config(url.as_str(), stream, Some(config)).await.context("no WebSocket there")?;
    Ok(socket)
}

/// Plain `ws` is tunnelled as well, since few proxies pass on an upgrade.
async fn connect(url: &Url) -> Result<TcpStream> {
    let target: Uri = format!("https://{}", host_and_port(url)).parse()?;
    let Some(proxy) = Matcher::from_env().intercept(&target) else {
        return Ok(TcpStream::connect(host_and_port(url)).await?);
    };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    let tunnelled =
        tunnel.call(target).await.with_context(|| format!("the proxy at {} failed", proxy.uri()))?;
    Ok(tunnelled.into_inner())
}
