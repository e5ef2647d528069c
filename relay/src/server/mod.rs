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
use tokio::task::{JoinHandle, JoinSet};

use crate::api::admin::Admin;
use crate::api::cms::Cms;
use crate::cluster;
use crate::config::{Port, Settings};
use crate::display::{Reactor, ReactorContext, ReactorHandle};
use crate::engine::{Handle, Input};
use crate::forward::Peers;
use crate::metrics::METRICS;
use crate::net::listen::{self, Listeners, accept_all};
use crate::net::tls::Tls;
pub use reload::Reloader;

/// Docker kills a container 10 s after asking it to stop.
const STOP_LIMIT: Duration = Duration::from_secs(8);

struct Server {
    engine: Handle,
    admin: Arc<Admin>,
    orders: ReactorHandle,
    certificates: [Tls; 3],
    outbox: JoinHandle<Result<()>>,
    displays: JoinHandle<()>,
    /// Those that accept senders' connections.
    cms_ports: JoinSet<()>,
    _background: JoinSet<()>,
}

pub async fn run(settings: Settings, listeners: Listeners, reloader: Reloader) -> Result<()> {
    let mut stop = pin!(stop_signal()?);
    let (mut reload, mut drain) = (signal(SignalKind::hangup())?, signal(SignalKind::user_defined1())?);
    let mut server = Server::start(&settings, listeners)?;
    service::ready();
    let is_drained = loop {
        tokio::select! {
            _ = reload.recv() => reloader.reload(&server.certificates, &server.engine).await,
            _ = drain.recv() => {
                tracing::info!(seconds = settings.drain_time.as_secs(), "draining");
                server.leave(settings.drain_time).await;
            }
            () = &mut stop => break false,
            _ = &mut server.displays => break true,
            ended = &mut server.outbox => return ended?,
        }
    };
    tokio::time::timeout(STOP_LIMIT, server.stop(is_drained))
        .await
        .context("the relay did not stop in time")?
}

impl Server {
    fn start(settings: &Settings, listeners: Listeners) -> Result<Self> {
        let ((engine, inbox), mut background) = (Handle::new(), JoinSet::new());
        let certificates = Port::WEB.map(|port| Tls::new(port, settings));
        let [cms_tls, display_tls, admin_tls] = certificates.clone();
        let (quotas, sockets) = (listen::divide_files(), listeners.into_sockets());
        let (max_displays, max_messages) =
            (quotas.displays, crate::shard::ShardConfig::new(settings).limits.most_messages());
        METRICS.max_connections.set(max_displays as f64);
        METRICS.max_messages.set(max_messages as f64);

        let (mut display_ports, mut other_ports, mut addresses) = (Vec::new(), Vec::new(), Vec::new());
        for (port, listener) in sockets {
            addresses.push((port, listener.local_addr()?));
            match port {
                Port::Display(transport) => display_ports.push((transport, listener)),
                _ => other_ports.push((port, TcpListener::from_std(listener)?)),
            }
        }
        let (reactor, orders) = Reactor::new(
            display_ports,
            engine.clone(),
            ReactorContext::new(settings, display_tls),
            max_displays,
        )?;
        let peers = Peers::start(settings, &engine, &mut background)?;
        // A task of its own takes its turn after the senders' tasks, and so finds all their requests.
        let outbox = match settings.cluster.clone() {
            None => tokio::spawn(standalone::start(settings, inbox, orders.clone(), peers.clone())?),
            Some(access) => tokio::spawn(cluster::run(settings.clone(), access, inbox, orders.clone())),
        };

        let cms = Arc::new(Cms::new(settings, engine.clone(), cms_tls, peers, quotas.senders));
        let admin = Arc::new(Admin::new(settings, engine.clone(), admin_tls, quotas.admin)?);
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
        let watched = engine.clone();
        background.spawn(async move { service::watchdog(|| watched.ping()).await });
        let displays = tokio::task::spawn_blocking(move || reactor.run());

        for (port, address) in addresses {
            let tls = settings.tls.is_some() && settings.tls_ports.contains(&port);
            tracing::info!(port = port.setting(), %address, tls, "listening");
        }
        tracing::info!(data_dir = settings.data_dir.to_str(), max_displays, max_messages, "ready");
        Ok(Self { engine, admin, orders, certificates, outbox, displays, cms_ports, _background: background })
    }

    async fn leave(&self, over: Duration) {
        self.admin.note_leaving();
        self.engine.send(Input::Leave).await;
        self.orders.drain(over);
    }

    async fn stop(mut self, is_drained: bool) -> Result<()> {
        service::stopping();
        self.cms_ports.shutdown().await;
        tracing::info!("stopping");
        if !is_drained {
            self.leave(Duration::ZERO).await;
            self.displays.await?;
        }
        self.engine.send(Input::Stop).await;
        self.outbox.await?
    }
}
