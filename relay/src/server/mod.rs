//! Puts the parts together, and runs them until told to stop.

pub mod backup;
mod reload;
mod standalone;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use beckon_sys::{service, stop_signal};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};

use crate::api::admin::Admin;
use crate::api::cms::Cms;
use crate::config::{Port, Settings, Webhook};
use crate::display::{Reactor, ReactorContext, ReactorHandle, serve_joins};
use crate::forward::Peers;
use crate::metrics::METRICS;
use crate::net::listen::{self, Listeners, accept_all};
use crate::net::tls::Tls;
use crate::shard::{Inbox, Input, Router, ShardConfig, Topology};
use crate::{cluster, webhook};
pub use reload::Reloader;

/// Docker kills a container 10 s after asking it to stop.
const STOP_LIMIT: Duration = Duration::from_secs(8);
/// Past this, an agent that asks to join is disconnected, and tries again.
const MAX_WAITING_JOINS: usize = 4096;

struct Server {
    inbox: Inbox,
    admin: Arc<Admin>,
    reactor: ReactorHandle,
    certificates: [Tls; 3],
    webhooks: watch::Sender<Vec<Webhook>>,
    shards: JoinHandle<Result<()>>,
    displays: JoinHandle<()>,
    /// Those that accept senders' connections.
    cms_ports: JoinSet<()>,
    _background: JoinSet<()>,
}

pub async fn run(settings: Settings, listeners: Listeners, reloader: Reloader) -> Result<()> {
    let mut stop = pin!(stop_signal()?);
    let mut reload = signal(SignalKind::hangup())?;
    let mut drain = signal(SignalKind::user_defined1())?;
    let mut server = Server::start(&settings, listeners)?;
    service::ready();
    let is_drained = loop {
        tokio::select! {
            _ = reload.recv() => reloader.reload(&server.certificates, &server.webhooks, &server.inbox).await,
            _ = drain.recv() => {
                tracing::info!(seconds = settings.drain_time.as_secs(), "draining");
                server.leave(settings.drain_time).await;
            }
            () = &mut stop => break false,
            _ = &mut server.displays => break true,
            ended = &mut server.shards => return ended?,
        }
    };
    tokio::time::timeout(STOP_LIMIT, server.stop(is_drained))
        .await
        .context("the relay did not stop in time")?
}

impl Server {
    fn start(settings: &Settings, listeners: Listeners) -> Result<Self> {
        let mut background = JoinSet::new();
        let certificates = Port::WEB.map(|port| Tls::new(port, settings));
        let [cms_tls, display_tls, admin_tls] = certificates.clone();
        let quotas = listen::divide_files();
        let max_displays = quotas.displays;
        let max_messages = ShardConfig::new(settings).limits.most_messages();
        METRICS.max_connections.set(max_displays as f64);
        METRICS.max_messages.set(max_messages as f64);

        let (mut display_ports, mut other_ports, mut addresses) = (Vec::new(), Vec::new(), Vec::new());
        for (port, listener) in listeners.into_sockets() {
            addresses.push((port, listener.local_addr()?));
            match port {
                Port::Display(transport) => display_ports.push((transport, listener)),
                _ => other_ports.push((port, TcpListener::from_std(listener)?)),
            }
        }
        let (inbox, inputs) = Inbox::new();
        let (join_sender, joins) = mpsc::channel(MAX_WAITING_JOINS);
        let context = ReactorContext::new(settings, display_tls, join_sender);
        let (displays, reactor) = Reactor::new(display_ports, inbox.clone(), context, max_displays)?;
        let peers = Peers::start(settings, &inbox, &mut background)?;
        let (shards, topology) = start_shards(settings, inputs, reactor.clone(), peers.clone())?;
        let router = Router::new(inbox.clone(), topology);
        background.spawn(serve_joins(joins, router.clone(), reactor.clone()));

        let (webhooks, configured) = watch::channel(settings.webhooks.clone());
        background.spawn(webhook::run(router.clone(), configured.clone(), settings.heartbeat));
        let cms = Arc::new(Cms::new(settings, router.clone(), cms_tls, peers, quotas.senders));
        let admin = Arc::new(Admin::new(settings, router, configured, admin_tls, quotas.admin)?);
        let mut cms_ports = JoinSet::new();
        for (port, listener) in other_ports {
            let cms = cms.clone();
            match port {
                Port::CmsZmq => {
                    cms_ports.spawn(accept_all(listener, move |stream, from| cms.serve_zmq(stream, from)))
                }
                Port::CmsHttp => {
                    cms_ports.spawn(accept_all(listener, move |stream, from| cms.serve_http(stream, from)))
                }
                _ => background.spawn(admin.clone().serve(listener)),
            };
        }
        let watched = inbox.clone();
        background.spawn(async move { service::watchdog(|| watched.ping()).await });
        let displays = tokio::task::spawn_blocking(move || displays.run());

        for (port, address) in addresses {
            let tls = settings.tls.is_some() && settings.tls_ports.contains(&port);
            tracing::info!(port = port.setting(), %address, tls, "listening");
        }
        tracing::info!(data_dir = settings.data_dir.to_str(), max_displays, max_messages, "ready");
        Ok(Self {
            inbox,
            admin,
            reactor,
            certificates,
            webhooks,
            shards,
            displays,
            cms_ports,
            _background: background,
        })
    }

    async fn leave(&self, over: Duration) {
        self.admin.note_leaving();
        self.inbox.send(Input::Leave).await;
        self.reactor.drain(over);
    }

    async fn stop(mut self, is_drained: bool) -> Result<()> {
        service::stopping();
        self.cms_ports.shutdown().await;
        tracing::info!("stopping");
        if !is_drained {
            self.leave(Duration::ZERO).await;
            self.displays.await?;
        }
        self.inbox.send(Input::Stop).await;
        self.shards.await?
    }
}

/// Starts what reads the inbox: the one shard, or this relay's node in a cluster.
fn start_shards(
    settings: &Settings,
    inputs: mpsc::Receiver<Input>,
    reactor: ReactorHandle,
    peers: Peers,
) -> Result<(JoinHandle<Result<()>>, watch::Receiver<Topology>)> {
    let Some(access) = settings.cluster.clone() else {
        let (_, topology) = watch::channel(Topology::Standalone);
        return Ok((standalone::start(settings, inputs, reactor, peers)?, topology));
    };
    let (publisher, topology) =
        watch::channel(Topology::Unavailable("the relay has not joined its cluster yet"));
    let displays = Box::new(move |commands| reactor.send(commands));
    Ok((tokio::spawn(cluster::run(settings.clone(), access, inputs, publisher, displays)), topology))
}
