//! Puts the parts together, and runs them until told to stop.

use std::sync::Arc;

use anyhow::Result;
use beckon_host::Clock;
use beckon_proto::Now;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::cms::Cms;
use crate::config::Settings;
use crate::display::Switchboard;
use crate::engine::{Engine, Handle, Input};
use crate::forward::Peers;
use crate::journal::{self, FORMAT, Journal};
use crate::listen::{self, Listeners, Port};
use crate::shard::Shard;

/// Opens the outbox, and takes back what was waiting in it.
pub fn open_shard(settings: &Settings, now: Now) -> Result<Shard> {
    let path = journal::path_in(&settings.data_dir);
    Journal::new(FORMAT.open(&path)?)
        .and_then(|journal| Shard::restore(journal, settings.rules.clone(), settings.retention, now))
        .map_err(|error| FORMAT.explain(error.into(), &path))
}

pub async fn run(
    settings: Settings,
    listeners: Listeners,
    shard: Shard,
    clock: Clock,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result<()> {
    let path = journal::path_in(&settings.data_dir);
    let (engine, inbox) = Handle::new();
    let mut tasks = JoinSet::new();
    let peers = Peers::start(&settings, &engine, &mut tasks)?;
    let cms = Arc::new(Cms::new(&settings, engine.clone(), FORMAT.open_reader(&path)?, peers.clone()));
    let max_displays = listen::make_room_for_displays();
    let mut display_ports = Vec::new();
    for (port, listener) in listeners.into_sockets() {
        tracing::info!(port = port.setting(), address = %listener.local_addr()?, "listening");
        let serve = match port {
            Port::CmsZmq => Cms::serve_zmq,
            Port::CmsHttp => Cms::serve_http,
            Port::Display(transport) => {
                display_ports.push((transport, listener));
                continue;
            }
        };
        let (cms, listener) = (cms.clone(), TcpListener::from_std(listener)?);
        tasks.spawn(listen::accept_all(listener, move |stream, address| serve(&cms, stream, address)));
    }
    let (switchboard, orders) =
        Switchboard::new(display_ports, engine.clone(), settings.heartbeat, max_displays)?;
    let displays = tokio::task::spawn_blocking(move || switchboard.run());
    tasks.spawn(async move {
        stop.await;
        tracing::info!("stopping");
        engine.send(Input::Stop).await;
    });
    tracing::info!(data_dir = settings.data_dir.to_str(), max_displays, "ready");

    // A task of its own takes its turn after the senders' tasks, and so finds all their requests.
    let ended = tokio::spawn(Engine::new(shard, clock, orders, peers).run(inbox)).await?;
    tasks.shutdown().await;
    displays.await?;
    ended.map_err(|error| FORMAT.explain(error.into(), &path))
}
