//! The shell around a [`Device`]: its connection, its jobs, its clock and its printing.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use beckon_link::Transport;
use beckon_proto::link::Downstream;
use beckon_sys::{Clock, files, is_clock_synchronised, service};
use tokio::signal::unix::Signal;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::content::Directions;
use crate::device::{Authority, Boot, Device, Ending, Event, Input, Job, Output, Registered, TransportEvent};
use crate::perform::Performer;
use crate::printer::Printer;
use crate::setup::Setup;
use crate::state::{self, Lane, Part, Store, XiboRegistration};
use beckon_link::error::Kind;

const BOOT_ID_FILE: &str = "/proc/sys/kernel/random/boot_id";
/// How long running programs get to finish when the agent is told to stop.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub enum End {
    Stopped,
    Twin,
}

pub fn reload_event(reloaded: Result<()>) -> Event {
    match reloaded {
        Ok(()) => Event::Reloaded,
        Err(error) => Event::Fault { reason: format!("cannot reload, so nothing has changed: {error:#}") },
    }
}

pub struct Shell<'a, 's> {
    setup: &'a mut Setup<'s>,
    printer: &'a Printer,
    clock: Clock,
    device: Device,
    transport: Transport,
    follows_xibo: bool,
    performer: Arc<Performer>,
    director: mpsc::UnboundedSender<Directions>,
    directions: mpsc::UnboundedReceiver<Directions>,
    jobs: JoinSet<(Lane, Ending)>,
}

fn performer(
    setup: &Setup<'_>,
    store: &Store,
    director: &mpsc::UnboundedSender<Directions>,
) -> Result<Arc<Performer>> {
    let collector = setup.collector(store, director.clone())?.map(Arc::new);
    Ok(Arc::new(Performer { config: setup.config.clone(), collector }))
}

impl<'a, 's> Shell<'a, 's> {
    pub fn new(setup: &'a mut Setup<'s>, store: Store, printer: &'a Printer) -> Result<Self> {
        let (config, (authority, transport)) = (&setup.config, setup.authority(&store)?);
        // It is only for `status`, and a full disk must not stop the start.
        drop(store.set_trouble(Part::Link, Some(&Kind::Other.because("it has not connected yet"))));
        let follows_xibo = matches!(authority, Authority::Xibo { .. });
        let (director, directions) = mpsc::unbounded_channel();
        let performer = performer(setup, &store, &director)?;
        let boot_id = files::read_text(config.boot_id_file.as_deref().unwrap_or(Path::new(BOOT_ID_FILE)))?;
        let ledger_is_durable = setup.ledger_is_durable()?;
        let boot = Boot { id: boot_id.trim().into(), rng: rand::make_rng(), ledger_is_durable };
        let (clock, identity) = (Clock::start(), store.identity()?.signing);
        let mut device = Device::new(store, identity, authority, config.clone(), boot, clock.now());
        device.set_addresses(transport.addresses());
        let jobs = JoinSet::new();
        Ok(Self {
            setup,
            printer,
            clock,
            device,
            transport,
            follows_xibo,
            performer,
            director,
            directions,
            jobs,
        })
    }

    pub async fn serve(
        mut self,
        mut stop: Pin<&mut impl Future<Output = ()>>,
        hangups: &mut Signal,
    ) -> Result<End> {
        let mut stop_by = None;
        loop {
            self.device.is_clock_synchronised = is_clock_synchronised();
            if self.device.is_held_up() {
                state::keep_room(self.setup.state_dir);
            }
            while let Some(output) = self.device.poll(self.clock.now()) {
                match output {
                    Output::Transport(traffic) => self.transport.carry(traffic),
                    Output::Event(event) => self.print(&event),
                    Output::Twin => return Ok(if stop_by.is_some() { End::Stopped } else { End::Twin }),
                    Output::Start(job) => self.start(*job),
                }
            }
            let now = self.clock.now().uptime;
            if stop_by.is_some_and(|limit| self.jobs.is_empty() || limit <= now) {
                self.jobs.shutdown().await;
                return Ok(End::Stopped);
            }
            let wake_at = self.device.wake_at().min(stop_by.unwrap_or(Duration::MAX));
            tokio::select! {
                heard = self.transport.hear() => self.give(Input::Transport(heard)),
                Some(ended) = self.jobs.join_next() => ended.map(|(lane, ending)| self.give(Input::Ended(lane, ending)))?,
                Some(directions) = self.directions.recv() => self.follow(directions),
                _ = hangups.recv() => {
                    let reloaded = self.reload();
                    self.print(&reload_event(reloaded));
                }
                () = sleep(wake_at.saturating_sub(now)) => {}
                () = &mut stop, if stop_by.is_none() => {
                    service::stopping();
                    self.device.wind_down();
                    stop_by = Some(self.clock.now().uptime + STOP_GRACE);
                }
            }
        }
    }

    fn print(&self, event: &Event) {
        self.printer.print(event, self.clock.now().wall);
    }

    fn give(&mut self, input: Input) {
        // The reserve is spent only on what must be written.
        if let Input::Ended(..)
        | Input::Transport(
            TransportEvent::Bare(_)
            | TransportEvent::Frame(Downstream::Deliver { .. } | Downstream::Withdraw { .. }),
        ) = input
        {
            state::keep_room(self.setup.state_dir);
        }
        self.device.is_clock_synchronised = is_clock_synchronised();
        self.device.handle(input, self.clock.now());
    }

    fn start(&mut self, job: Job) {
        let (performer, wait) =
            (self.performer.clone(), job.start_at.saturating_sub(self.clock.now().uptime));
        let timer = (!wait.is_zero()).then(|| sleep(wait));
        self.jobs.spawn(async move {
            futures_util::future::OptionFuture::from(timer).await;
            (job.lane, performer.perform(job).await)
        });
    }

    fn follow(&mut self, Directions { name, relay, key, takes_unsealed, cms_time }: Directions) {
        if !self.follows_xibo {
            return;
        }
        let registration = XiboRegistration { name, relay: relay.as_ref().ok().map(ToString::to_string) };
        // It is only for `status`.
        drop(self.device.store().set_xibo_registration(&registration));
        let has_moved = self.transport.relocate(relay, key);
        self.device.set_addresses(self.transport.addresses());
        self.give(Input::Registered(Registered { cms_time, has_moved, takes_unsealed }));
    }

    /// Everything that can fail comes before anything changes.
    fn reload(&mut self) -> Result<()> {
        let (setup, store) = (self.setup.read_again()?, self.device.store());
        ensure!(!self.follows_xibo || setup.config.xibo().is_some(), "it has no fleet without collect.xibo");
        setup.config.relay().transpose()?;
        let membership = store.membership()?;
        self.performer = performer(&setup, store, &self.director)?;
        if let Some(membership) = membership {
            let urls = setup.config.relay().unwrap_or(Ok(membership.display_urls));
            if self.transport.relocate(urls, String::new()) {
                self.device.set_addresses(self.transport.addresses());
                self.device.reconnect(self.clock.now());
            }
        }
        self.device.reconfigure(setup.config.clone(), self.clock.now());
        *self.setup = setup;
        Ok(())
    }
}
