//! The shell around a [`Device`]: its connection, its jobs, its clock and its printing.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use beckon_link::Transport;
use beckon_link::error::ErrorKind;
use beckon_proto::link::Downstream;
use beckon_sys::{Clock, files, is_clock_synchronised, service};
use jiff::tz::TimeZone;
use tokio::signal::unix::Signal;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::content::LinkSettings;
use crate::device::{
    AgentEvent, Authority, Boot, Device, Input, Job, JobResult, Output, Registered, TransportEvent, Worker,
};
use crate::executor::Executor;
use crate::health;
use crate::printer::Printer;
use crate::setup::Setup;
use crate::state::{self, Component, Store, XiboRegistration};

const BOOT_ID_FILE: &str = "/proc/sys/kernel/random/boot_id";
/// How long running programs get to finish when the agent is told to stop.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub enum ShellExit {
    Stopped,
    DuplicateIdentity,
}

pub fn reload_event(reloaded: Result<()>) -> AgentEvent {
    match reloaded {
        Ok(()) => AgentEvent::Reloaded,
        Err(error) => {
            AgentEvent::Fault { reason: format!("cannot reload, so nothing has changed: {error:#}") }
        }
    }
}

/// What ended a wait.
enum Wakeup {
    Input(Input),
    LinkSettings(LinkSettings),
    Reload,
    Stop,
    Timer,
}

/// Does all of a [`Device`]'s I/O but for its store, and decides nothing. Each turn of [`Self::serve`] carries out
/// every output, waits for one thing to happen, and passes that on.
pub struct Shell<'a, 's> {
    setup: &'a mut Setup<'s>,
    printer: &'a Printer,
    clock: Clock,
    device: Device,
    transport: Transport,
    follows_xibo: bool,
    executor: Arc<Executor>,
    settings_sender: mpsc::UnboundedSender<LinkSettings>,
    settings_receiver: mpsc::UnboundedReceiver<LinkSettings>,
    jobs: JoinSet<(Worker, JobResult)>,
}

fn new_executor(
    setup: &Setup<'_>,
    store: &Store,
    settings_sender: &mpsc::UnboundedSender<LinkSettings>,
    collecting: Arc<Mutex<()>>,
) -> Result<Arc<Executor>> {
    let collector = setup.collector(store, settings_sender.clone())?.map(Arc::new);
    Ok(Arc::new(Executor {
        config: setup.config.clone(),
        own_config: setup.own_config.clone(),
        collector,
        collecting,
    }))
}

fn look_at_library(executor: &Executor) -> Result<Input> {
    let releases = executor.collector.as_ref().map(|collector| collector.look()).transpose()?;
    Ok(Input::Library(releases.flatten()))
}

impl<'a, 's> Shell<'a, 's> {
    pub fn new(setup: &'a mut Setup<'s>, store: Store, printer: &'a Printer) -> Result<Self> {
        let config = &setup.config;
        let (authority, transport) = setup.authority(&store)?;
        // It is only for `status`, and a full disk must not stop the start.
        drop(
            store
                .set_last_error(Component::Link, Some(&ErrorKind::Other.because("it has not connected yet"))),
        );
        let follows_xibo = matches!(authority, Authority::Xibo { .. });
        let (settings_sender, settings_receiver) = mpsc::unbounded_channel();
        let executor = new_executor(setup, &store, &settings_sender, Arc::default())?;
        let boot_id = files::read_text(config.boot_id_file.as_deref().unwrap_or(Path::new(BOOT_ID_FILE)))?;
        let ledger_is_durable = setup.ledger_is_durable()?;
        let boot = Boot {
            id: boot_id.trim().into(),
            rng: rand::make_rng(),
            ledger_is_durable,
            serial: setup.hardware.serial(),
            zone: TimeZone::system(),
            pushed_config: store.pushed_config()?,
        };
        let clock = Clock::start();
        let identity = store.identity()?.signing;
        let mut device = Device::new(store, identity, authority, config.clone(), boot, clock.now());
        device.set_addresses(transport.addresses());
        device.is_clock_synchronised = is_clock_synchronised();
        match look_at_library(&executor) {
            Ok(library) => device.handle(library, clock.now()),
            // Collections will fail, but commands must still come.
            Err(error) => {
                printer.print(&AgentEvent::Fault { reason: format!("{error:#}") }, clock.now().wall)
            }
        }
        Ok(Self {
            setup,
            printer,
            clock,
            device,
            transport,
            follows_xibo,
            executor,
            settings_sender,
            settings_receiver,
            jobs: JoinSet::new(),
        })
    }

    pub async fn serve(
        mut self,
        mut stop: Pin<&mut impl Future<Output = ()>>,
        hangups: &mut Signal,
    ) -> Result<ShellExit> {
        let mut stop_by = None;
        loop {
            if self.device.is_held_up() {
                state::keep_room(self.setup.state_dir);
            }
            while let Some(output) = self.device.poll(self.clock.now()) {
                match output {
                    Output::Transport(command) => self.transport.execute(command),
                    Output::Event(event) => self.print(&event),
                    Output::DuplicateIdentity if stop_by.is_some() => return Ok(ShellExit::Stopped),
                    Output::DuplicateIdentity => return Ok(ShellExit::DuplicateIdentity),
                    Output::Start(job) => self.start(*job),
                    Output::Configure { text, is_trial } => self.configure(text, is_trial)?,
                }
            }
            let now = self.clock.now().uptime;
            if stop_by.is_some_and(|limit| self.jobs.is_empty() || limit <= now) {
                self.jobs.shutdown().await;
                return Ok(ShellExit::Stopped);
            }
            let wake_at = self.device.wake_at().min(stop_by.unwrap_or(Duration::MAX));
            let wakeup = tokio::select! {
                event = self.transport.next_event() => Wakeup::Input(Input::Transport(event)),
                Some(ended) = self.jobs.join_next() => {
                    let (worker, result) = ended?;
                    Wakeup::Input(Input::Ended(worker, result))
                }
                Some(settings) = self.settings_receiver.recv() => Wakeup::LinkSettings(settings),
                _ = hangups.recv() => Wakeup::Reload,
                () = &mut stop, if stop_by.is_none() => Wakeup::Stop,
                () = sleep(wake_at.saturating_sub(now)) => Wakeup::Timer,
            };
            // NTP may have set the clock during the wait.
            self.device.is_clock_synchronised = is_clock_synchronised();
            match wakeup {
                Wakeup::Input(input) => self.handle(input),
                Wakeup::LinkSettings(settings) => self.apply_link_settings(settings),
                Wakeup::Reload => {
                    let reloaded = self.setup.read_again().and_then(|setup| self.use_setup(setup));
                    self.print(&reload_event(reloaded));
                }
                Wakeup::Timer => {}
                Wakeup::Stop => {
                    service::stopping();
                    self.device.wind_down();
                    stop_by = Some(self.clock.now().uptime + STOP_GRACE);
                }
            }
        }
    }

    fn print(&self, event: &AgentEvent) {
        self.printer.print(event, self.clock.now().wall);
    }

    fn handle(&mut self, input: Input) {
        if must_be_written(&input) {
            state::keep_room(self.setup.state_dir);
        }
        if asks_for_health(&input) {
            let health = health::measure([self.setup.state_dir, &self.setup.library()], self.device.store());
            self.device.set_health(health);
        }
        self.device.handle(input, self.clock.now());
    }

    fn start(&mut self, job: Job) {
        let executor = self.executor.clone();
        let wait = job.start_at.saturating_sub(self.clock.now().uptime);
        // Made here, so that it counts from now and not from when the task first runs.
        let timer = (!wait.is_zero()).then(|| sleep(wait));
        self.jobs.spawn(async move {
            if let Some(timer) = timer {
                timer.await;
            }
            (job.worker.clone(), executor.execute(job).await)
        });
    }

    fn apply_link_settings(&mut self, settings: LinkSettings) {
        let LinkSettings { name, relay, key, takes_unsealed, cms_time } = settings;
        if !self.follows_xibo {
            return;
        }
        let registration = XiboRegistration { name, relay: relay.as_ref().ok().map(ToString::to_string) };
        // It is only for `status`.
        drop(self.device.store().set_xibo_registration(&registration));
        let has_moved = self.transport.relocate(relay, key);
        self.device.set_addresses(self.transport.addresses());
        self.handle(Input::Registered(Registered { cms_time, has_moved, takes_unsealed }));
    }

    /// If the last good configuration cannot be used again, the agent ends, since it starts with that one.
    fn configure(&mut self, text: String, is_trial: bool) -> Result<()> {
        match self.setup.with_overlay(text).and_then(|setup| self.use_setup(setup)) {
            Err(error) if is_trial => self.handle(Input::ConfigUnusable(format!("{error:#}"))),
            used => used.context("cannot go back to the last good configuration")?,
        }
        Ok(())
    }

    /// Everything that can fail comes before anything changes.
    fn use_setup(&mut self, setup: Setup<'s>) -> Result<()> {
        let store = self.device.store();
        ensure!(!self.follows_xibo || setup.config.xibo().is_some(), "it has no fleet without collect.xibo");
        setup.config.relay().transpose()?;
        let membership = store.membership()?;
        let executor = new_executor(&setup, store, &self.settings_sender, self.executor.collecting.clone())?;
        let library = match look_at_library(&executor) {
            // A library that is damaged must not keep out the configuration that mends it.
            Err(_) if setup.config.library() == self.setup.config.library() => Input::Library(None),
            library => library?,
        };
        self.executor = executor;
        self.handle(library);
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

/// The disk's reserve is spent only on these.
fn must_be_written(input: &Input) -> bool {
    match input {
        Input::Ended(..) | Input::Transport(TransportEvent::Bare(_)) => true,
        Input::Transport(TransportEvent::Frame(frame)) => {
            matches!(frame, Downstream::Deliver { .. } | Downstream::Withdraw { .. })
        }
        _ => false,
    }
}

fn asks_for_health(input: &Input) -> bool {
    let Input::Transport(TransportEvent::Frame(frame)) = input else { return false };
    matches!(frame, Downstream::Welcome { .. } | Downstream::Heartbeat { .. })
}
