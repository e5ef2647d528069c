//! The shell around a [`Device`]: its connection, its programs, its clock and its printing.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use beckon_host::{Clock, files, stop_signal};
use beckon_proto::{Timestamp, to_json};
use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::config::Config;
use crate::device::{Boot, Device, Event, Input, Output};
use crate::program;
use crate::state::Store;
use crate::transport::Transport;

const BOOT_ID_FILE: &str = "/proc/sys/kernel/random/boot_id";
/// How long running programs get to finish when the agent is told to stop.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub async fn run(store: Store, config: Config) -> Result<()> {
    let membership =
        store.membership()?.context("this display has not joined; run `beckon-agent join TOKEN` first")?;
    let identity = store.identity()?;
    let mut transport =
        Transport::new(config.relay.clone().unwrap_or(membership.display_url), identity.channel());
    let boot_id = files::read_text(config.boot_id_file.as_deref().unwrap_or(Path::new(BOOT_ID_FILE)))?;
    let boot = Boot { id: boot_id.trim().into(), rng: rand::make_rng() };
    let clock = Clock::start();
    let mut device = Device::new(store, identity, membership.cms, config, boot, clock.now());
    let mut jobs = JoinSet::new();
    let mut stop = std::pin::pin!(stop_signal()?);
    let mut stop_by = None;
    loop {
        while let Some(output) = device.poll(clock.now()) {
            match output {
                Output::Traffic(traffic) => transport.carry(traffic),
                Output::Event(event) => print(&event, clock.now().wall),
                Output::Start(job) => drop(jobs.spawn(async move { (job.lane, program::run(&job).await) })),
            }
        }
        let now = clock.now().uptime;
        if stop_by.is_some_and(|limit| jobs.is_empty() || limit <= now) {
            jobs.shutdown().await;
            return Ok(());
        }
        let wake_at = device.wake_at().min(stop_by.unwrap_or(Duration::MAX));
        tokio::select! {
            heard = transport.hear() => device.handle(Input::Heard(heard), clock.now()),
            Some(ended) = jobs.join_next() => {
                let (lane, ending) = ended?;
                device.handle(Input::Ended(lane, ending), clock.now());
            }
            () = sleep(wake_at.saturating_sub(now)) => {}
            () = &mut stop, if stop_by.is_none() => {
                device.wind_down();
                stop_by = Some(clock.now().uptime + STOP_GRACE);
            }
        }
    }
}

fn print(event: &Event, time: Timestamp) {
    #[derive(Serialize)]
    struct Line<'a> {
        time: String,
        #[serde(flatten)]
        event: &'a Event,
    }
    // A display must go on working when nobody reads its log.
    let _ = writeln!(std::io::stdout(), "{}", to_json(&Line { time: time.to_string(), event }));
}
