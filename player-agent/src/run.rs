//! The shell around a [`Device`]: its connection, its jobs, its clock and its printing.

use std::path::Path;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use beckon_host::{Clock, files, service, stop_signal, wall_clock};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::content::Directions;
use crate::device::{Authority, Boot, Device, Event, IN_MEMORY, Input, Output, Registered};
use crate::join::Applicant;
use crate::perform::Performer;
use crate::printer::Printer;
use crate::setup::{NeedsJoin, OTHER_HARDWARE, Setup};
use crate::state::{Identity, Part, Store};
use crate::trouble::Kind;

const BOOT_ID_FILE: &str = "/proc/sys/kernel/random/boot_id";
/// How long running programs get to finish when the agent is told to stop.
const STOP_GRACE: Duration = Duration::from_secs(5);
const TWIN: &str = "another device is using this display's keys";

enum End {
    Stopped,
    Twin,
}

pub async fn run(setup: &Setup<'_>) -> Result<()> {
    ensure!(setup.has_fleet()?, NeedsJoin::NoFleet);
    let (printer, mut stop) = (Printer::start(), pin!(stop_signal()?));
    let mut copied = setup.open_store()?.is_from_other_hardware(&setup.hardware)?.then_some(OTHER_HARDWARE);
    if !setup.ledger_is_durable()? {
        printer.print(&Event::Fault { reason: format!("commands are refused: {IN_MEMORY}") }, wall_clock());
    }
    // It is ready with no relay too, so that a display with no network finishes booting.
    service::ready();
    // The runtime has one thread, so whatever blocks the device starves this as well.
    tokio::spawn(service::watchdog(|| async {}));
    loop {
        let store = setup.open_store()?;
        tokio::select! {
            settled = settle_identity(setup, &store, copied, &printer) => settled?,
            () = &mut stop => break,
        }
        match serve(setup, store, &printer, stop.as_mut()).await? {
            End::Stopped => break,
            End::Twin => copied = Some(TWIN),
        }
    }
    printer.finish();
    Ok(())
}

/// Makes sure that the display has keys of its own, and a fleet if it has an invite.
async fn settle_identity(
    setup: &Setup<'_>,
    store: &Store,
    copied: Option<&'static str>,
    printer: &Printer,
) -> Result<()> {
    let (Setup { config, hardware, .. }, membership) = (setup, store.membership()?);
    let identity = match copied {
        Some(reason) if membership.is_some() && config.join.is_none() => bail!(NeedsJoin::Copied(reason)),
        Some(reason) => {
            printer.print(&Event::Copied { reason }, wall_clock());
            Identity::generate(&mut rand::rng())
        }
        None if membership.is_some() => return Ok(()),
        // Keys that were made before the image was taken would be on every copy.
        None if config.join.is_some() => Identity::generate(&mut rand::rng()),
        None => return Ok(()),
    };
    let Some(settings) = &config.join else { return store.become_display(&identity, None, hardware) };
    let name = hardware.name_from(&settings.name)?;
    Applicant { store, hardware, identity, name }.join_unattended(settings, config, printer).await;
    Ok(())
}

async fn serve(
    setup: &Setup<'_>,
    store: Store,
    printer: &Printer,
    mut stop: Pin<&mut impl Future<Output = ()>>,
) -> Result<End> {
    let (config, (authority, mut transport)) = (&setup.config, setup.authority(&store)?);
    store.set_trouble(Part::Link, Some(&Kind::Other.because("it has not connected yet")))?;
    let follows_xibo = matches!(authority, Authority::Xibo { .. });
    let (director, mut directions) = mpsc::unbounded_channel();
    let performer = Arc::new(Performer {
        config: config.clone(),
        collector: setup.collector(&store, director)?.map(Arc::new),
    });
    let boot_id = files::read_text(config.boot_id_file.as_deref().unwrap_or(Path::new(BOOT_ID_FILE)))?;
    let boot = Boot {
        id: boot_id.trim().into(),
        rng: rand::make_rng(),
        ledger_is_durable: setup.ledger_is_durable()?,
    };
    let (clock, identity) = (Clock::start(), store.identity()?.signing);
    let mut device = Device::new(store, identity, authority, config.clone(), boot, clock.now());
    device.set_addresses(transport.addresses());
    let (mut jobs, mut stop_by) = (JoinSet::new(), None);
    loop {
        while let Some(output) = device.poll(clock.now()) {
            match output {
                Output::Traffic(traffic) => transport.carry(traffic),
                Output::Event(event) => printer.print(&event, clock.now().wall),
                Output::Twin => return Ok(if stop_by.is_some() { End::Stopped } else { End::Twin }),
                Output::Start(job) => {
                    let (performer, wait) =
                        (performer.clone(), job.start_at.saturating_sub(clock.now().uptime));
                    let timer = (!wait.is_zero()).then(|| sleep(wait));
                    jobs.spawn(async move {
                        futures_util::future::OptionFuture::from(timer).await;
                        (job.lane, performer.perform(*job).await)
                    });
                }
            }
        }
        let now = clock.now().uptime;
        if stop_by.is_some_and(|limit| jobs.is_empty() || limit <= now) {
            jobs.shutdown().await;
            return Ok(End::Stopped);
        }
        let wake_at = device.wake_at().min(stop_by.unwrap_or(Duration::MAX));
        tokio::select! {
            heard = transport.hear() => device.handle(Input::Heard(heard), clock.now()),
            Some(ended) = jobs.join_next() => {
                let (lane, ending) = ended?;
                device.handle(Input::Ended(lane, ending), clock.now());
            }
            Some(Directions { relay, key, takes_unsealed, cms_time }) = directions.recv() => if follows_xibo {
                let has_moved = transport.relocate(relay, key);
                device.set_addresses(transport.addresses());
                device.handle(Input::Registered(Registered { cms_time, has_moved, takes_unsealed }), clock.now());
            },
            () = sleep(wake_at.saturating_sub(now)) => {}
            () = &mut stop, if stop_by.is_none() => {
                service::stopping();
                device.wind_down();
                stop_by = Some(clock.now().uptime + STOP_GRACE);
            }
        }
    }
}
