//! `run`: settling who the display is, and then serving as that display.

use std::pin::pin;

use anyhow::{Result, bail, ensure};
use beckon_sys::{service, stop_signal, wall_clock};
use tokio::signal::unix::{SignalKind, signal};

use crate::device::{AgentEvent, IN_MEMORY};
use crate::join::JoinClient;
use crate::printer::Printer;
use crate::setup::{NeedsJoin, OTHER_HARDWARE, Setup};
use crate::shell::{Shell, ShellExit, reload_event};
use crate::state::{Identity, Store};

const DUPLICATE_IDENTITY: &str = "another device is using this display's keys";

pub async fn run(mut setup: Setup<'_>) -> Result<()> {
    let mut hangups = signal(SignalKind::hangup())?;
    ensure!(setup.has_fleet()?, NeedsJoin::NoFleet);
    let printer = Printer::start();
    let mut stop = pin!(stop_signal()?);
    let mut copied = setup.open_store()?.is_from_other_hardware(&setup.hardware)?.then_some(OTHER_HARDWARE);
    if !setup.ledger_is_durable()? {
        printer
            .print(&AgentEvent::Fault { reason: format!("commands are refused: {IN_MEMORY}") }, wall_clock());
    }
    // Neither may keep the agent from its link, over which the cure would come.
    let print_fault = |error: anyhow::Error| {
        printer.print(&AgentEvent::Fault { reason: format!("{error:#}") }, wall_clock())
    };
    setup.with_stored_overlay().map(|overlaid| setup = overlaid).unwrap_or_else(print_fault);
    // Before it is ready, so that a player that starts after the agent never sees parts of two releases.
    setup.recover_library().unwrap_or_else(print_fault);
    // It is ready with no relay too, so that a display with no network finishes booting.
    service::ready();
    // The runtime has one thread, so whatever blocks the device starves this as well.
    tokio::spawn(service::watchdog(|| async {}));
    loop {
        let store = setup.open_store()?;
        let is_settled = tokio::select! {
            settled = settle_identity(&setup, &store, copied, &printer) => settled.map(|()| true)?,
            _ = hangups.recv() => false,
            () = &mut stop => break,
        };
        if !is_settled {
            let reloaded = setup.read_again().map(|read| setup = read);
            printer.print(&reload_event(reloaded), wall_clock());
            continue;
        }
        // A join takes the pushed configuration away.
        if store.pushed_config()?.is_empty() {
            setup = setup.with_overlay(String::new())?;
        }
        match Shell::new(&mut setup, store, &printer)?.serve(stop.as_mut(), &mut hangups).await? {
            ShellExit::Stopped => break,
            ShellExit::DuplicateIdentity => copied = Some(DUPLICATE_IDENTITY),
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
    let Setup { config, hardware, .. } = setup;
    let membership = store.membership()?;
    let identity = match copied {
        Some(reason) if membership.is_some() && config.join.is_none() => bail!(NeedsJoin::Copied(reason)),
        Some(reason) => {
            printer.print(&AgentEvent::Copied { reason }, wall_clock());
            Identity::generate(&mut rand::rng())
        }
        None if membership.is_some() => return Ok(()),
        // Keys that were made before the image was taken would be on every copy.
        None if config.join.is_some() => Identity::generate(&mut rand::rng()),
        None => return Ok(()),
    };
    let Some(settings) = &config.join else { return store.become_display(&identity, None, hardware) };
    let name = hardware.name_from(&settings.name)?;
    JoinClient { store, hardware, identity, name }.join_unattended(settings, config, printer).await;
    Ok(())
}
