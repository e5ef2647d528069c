//! Puts the parts together, and runs them until told to stop.

use std::sync::Arc;

use anyhow::Result;
use beckon_host::Clock;
use beckon_proto::Now;
use tokio::task::JoinSet;

use crate::cms::Cms;
use crate::config::Settings;
use crate::display::Displays;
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
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let path = journal::path_in(&settings.data_dir);
    let (engine, inbox) = Handle::new();
    let mut tasks = JoinSet::new();
    let peers = Peers::start(&settings, &engine, &mut tasks)?;
    let cms = Arc::new(Cms::new(&settings, engine.clone(), FORMAT.open_reader(&path)?, peers.clone()));
    let max_displays = listen::make_room_for_displays();
    let displays = Arc::new(Displays::new(engine.clone(), settings.heartbeat, max_displays));

    for (port, listener) in listeners.into_sockets()? {
        tracing::info!(port = port.setting(), address = %listener.local_addr()?, "listening");
        let (cms, displays) = (cms.clone(), displays.clone());
        tasks.spawn(listen::accept_all(listener, move |stream, address| match port {
            Port::CmsZmq => cms.serve_zmq(stream, address),
            Port::CmsHttp => cms.serve_http(stream, address),
            Port::DisplayZmq => displays.serve_zmq(stream, address),
            Port::DisplayWs => displays.serve_websocket(stream, address),
        }));
    }
    drop(cms);
    let mut running = tokio::task::spawn_blocking(move || Engine::new(shard, clock, peers).run(&inbox));
    tracing::info!(data_dir = settings.data_dir.to_str(), max_displays, "ready");

    let ended = tokio::select! {
        ended = &mut running => ended,
        () = stop => {
            tracing::info!("stopping");
            engine.send(Input::Stop);
            running.await
        }
    };
    tasks.shutdown().await;
    ended?.map_err(|error| FORMAT.explain(error.into(), &path))
}
