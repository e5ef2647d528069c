//! The shell around a [`Device`]: its connection, its programs, its clock and its printing.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use beckon_host::{Clock, files, stop_signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::config::{Config, Source};
use crate::content::{Collector, Directions, Origin, Publisher, XiboCms};
use crate::device::{Authority, Boot, Device, Input, Output, Registered};
use crate::perform::Performer;
use crate::printer::Printer;
use crate::state::Store;
use crate::transport::Transport;

const BOOT_ID_FILE: &str = "/proc/sys/kernel/random/boot_id";
/// How long running programs get to finish when the agent is told to stop.
const STOP_GRACE: Duration = Duration::from_secs(5);

/// An agent that has joined a Beckon CMS takes instructions from no other, wherever it collects.
fn authority(store: &Store, config: &Config) -> Result<(Authority, Transport)> {
    if let Some(membership) = store.membership()? {
        let (identity, url) = (store.identity()?, config.relay.clone().unwrap_or(membership.display_url));
        let transport = Transport::new(Some(url), identity.channel());
        Ok((
            Authority::Beckon { cms: membership.cms, channel: identity.channel(), key: identity.opening },
            transport,
        ))
    } else if config.xibo().is_some() {
        let identity = store.xibo_identity()?;
        Ok((
            Authority::Xibo { key: identity.opening, takes_unsealed: false },
            Transport::new(None, identity.channel),
        ))
    } else {
        bail!("this display has not joined; run `beckon-agent join TOKEN` first, or set collect.xibo")
    }
}

fn collector(
    store: &Store,
    config: &Config,
    state_dir: &Path,
    directions: mpsc::UnboundedSender<Directions>,
) -> Result<Option<Collector>> {
    let origin = match config.source() {
        None => return Ok(None),
        Some(Source::Xibo(xibo)) => Origin::Xibo(Box::new(XiboCms::new(
            xibo,
            config.relay.clone(),
            &store.xibo_identity()?,
            directions,
        )?)),
        Some(Source::Manifest(url)) => Origin::Manifest(Publisher::new(
            url,
            store.membership()?.context("a manifest needs a fleet")?.cms,
        )?),
    };
    Collector::new(origin, config.library().unwrap_or_else(|| state_dir.join("library"))).map(Some)
}

pub async fn run(state_dir: &Path, config: Config) -> Result<()> {
    let store = Store::open(state_dir)?;
    let (authority, mut transport) = authority(&store, &config)?;
    let follows_xibo = matches!(authority, Authority::Xibo { .. });
    let (director, mut directions) = mpsc::unbounded_channel();
    let collector = collector(&store, &config, state_dir, director)?.map(Arc::new);
    let performer = Arc::new(Performer { config: config.clone(), collector });
    let boot_id = files::read_text(config.boot_id_file.as_deref().unwrap_or(Path::new(BOOT_ID_FILE)))?;
    let boot = Boot { id: boot_id.trim().into(), rng: rand::make_rng() };
    let (clock, identity) = (Clock::start(), store.identity()?.signing);
    let mut device = Device::new(store, identity, authority, config, boot, clock.now());
    let (mut jobs, printer) = (JoinSet::new(), Printer::start());
    let mut stop = std::pin::pin!(stop_signal()?);
    let mut stop_by = None;
    loop {
        while let Some(output) = device.poll(clock.now()) {
            match output {
                Output::Traffic(traffic) => transport.carry(traffic),
                Output::Event(event) => printer.print(&event, clock.now().wall),
                Output::Start(job) => {
                    let performer = performer.clone();
                    jobs.spawn(async move { (job.lane, performer.perform(*job).await) });
                }
            }
        }
        let now = clock.now().uptime;
        if stop_by.is_some_and(|limit| jobs.is_empty() || limit <= now) {
            jobs.shutdown().await;
            printer.finish();
            return Ok(());
        }
        let wake_at = device.wake_at().min(stop_by.unwrap_or(Duration::MAX));
        tokio::select! {
            heard = transport.hear() => device.handle(Input::Heard(heard), clock.now()),
            Some(ended) = jobs.join_next() => {
                let (lane, ending) = ended?;
                device.handle(Input::Ended(lane, ending), clock.now());
            }
            Some(Directions { relay, key, takes_unsealed, cms_time }) = directions.recv() => if follows_xibo {
                let moved = transport.relocate(relay, key);
                device.handle(Input::Registered(Registered { cms_time, moved, takes_unsealed }), clock.now());
            },
            () = sleep(wake_at.saturating_sub(now)) => {}
            () = &mut stop, if stop_by.is_none() => {
                device.wind_down();
                stop_by = Some(clock.now().uptime + STOP_GRACE);
            }
        }
    }
}
