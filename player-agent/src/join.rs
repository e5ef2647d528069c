//! Joining a fleet: at a person's command, or from an invite file with nobody there.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use beckon_agent_config::{self as config, Config, relay_addresses};
use beckon_link::error::{ErrorKind, LinkError};
use beckon_link::{Link, LinkEvent, Transport, next_event};
use beckon_proto::Name;
use beckon_proto::invite::{Invite, Join, Serial};
use beckon_proto::link::Upstream;
use beckon_proto::rotation::Trust;
use beckon_sys::address::Addresses;
use beckon_sys::{Backoff, Clock, files, wall_clock};
use tokio::time::timeout;

use crate::device::AgentEvent;
use crate::hardware::Hardware;
use crate::printer::Printer;
use crate::state::{Component, Identity, Membership, Store};

/// One try at an unattended join, after which the invite file is read again.
const ATTEMPT: Duration = Duration::from_secs(120);
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(120));

pub fn read_invite(settings: &config::Join) -> Result<Invite> {
    files::read_text(&settings.invite_file)?
        .parse()
        .with_context(|| settings.invite_file.display().to_string())
}

/// Asks a relay to take a display into its fleet. The store changes only after the relay has agreed.
pub struct JoinClient<'a> {
    pub store: &'a Store,
    pub hardware: &'a Hardware,
    /// It replaces the stored one only once the join has worked.
    pub identity: Identity,
    pub name: Name,
}

impl JoinClient<'_> {
    /// Tries for up to `limit`. Returns the name that the fleet will use, and whether the one asked for was taken.
    pub async fn join(
        &self,
        invite: &Invite,
        relay: Option<Result<Addresses, LinkError>>,
        limit: Duration,
        mut on_error: impl FnMut(&LinkError),
    ) -> Result<(Name, bool)> {
        let display_urls = relay_addresses(&invite.display_urls)?;
        let Identity { signing, opening } = &self.identity;
        let serial = self.hardware.serial().map(|number| Serial::sign(signing, number));
        let request =
            Join { serial, ..invite.join(self.name.clone(), signing.verifying_key(), opening.sealing_key()) };
        let mut transport =
            Transport::new(relay.unwrap_or_else(|| Ok(display_urls.clone())), self.identity.channel());
        let mut link = Link::new(signing.clone(), rand::make_rng());
        let clock = Clock::start();
        let mut last_error =
            ErrorKind::Silence.because("no answer came; is it a Beckon relay, and is its port open?");
        // An old invite must not make it believe a key that has since been retired.
        let known = self.store.trust()?.filter(|trust| trust.has_known(invite.cms));
        let mut trust = known.unwrap_or_else(|| Trust::new(invite.cms));
        link.cms_key = Some(trust.current());
        link.addresses = transport.addresses();
        let exchange = async {
            loop {
                match next_event(&mut link, &mut transport, clock).await {
                    LinkEvent::Online { receipts: true } => {
                        link.send(Upstream::Join(Box::new(request.clone())))
                    }
                    LinkEvent::Offline(error) => {
                        on_error(&error);
                        last_error = error;
                    }
                    LinkEvent::Refused { reason } => {
                        return Err(ErrorKind::NotAuthorised
                            .because(format_args!("the relay refused the join: {reason}")));
                    }
                    LinkEvent::Succession(next) => _ = trust.follow(next),
                    LinkEvent::Joined { name_is_taken } => return Ok(name_is_taken),
                    _ => {}
                }
            }
        };
        let answered = timeout(limit, exchange).await;
        let name_is_taken = answered.unwrap_or(Err(last_error))?;
        let name = if name_is_taken { request.other_name(Join::USUAL_DIGITS) } else { self.name.clone() };
        let membership = Membership { name: name.clone(), trust, display_urls };
        self.store.become_display(&self.identity, Some(&membership), self.hardware)?;
        self.store.set_open_join(Some(&request))?;
        Ok((name, name_is_taken))
    }

    pub fn check_fleet(&self, invite: &Invite) -> Result<()> {
        ensure!(
            self.store.trust()?.is_none_or(|trust| trust.has_known(invite.cms)),
            "this display is in another CMS's fleet; add --replace to leave it"
        );
        Ok(())
    }

    /// Goes on until it has worked, printing each kind of error once.
    pub async fn join_unattended(&self, settings: &config::Join, config: &Config, printer: &Printer) {
        let mut printed_kinds = Vec::new();
        let mut on_error = |error: &LinkError| {
            if !printed_kinds.contains(&error.kind) {
                printed_kinds.push(error.kind);
                printer.print(&AgentEvent::offline(error.clone()), wall_clock());
                // Only `status` would miss it.
                drop(self.store.set_last_error(Component::Link, Some(error)));
            }
        };
        let mut backoff = BACKOFF;
        loop {
            let attempt =
                async { self.join(&read_invite(settings)?, config.relay(), ATTEMPT, &mut on_error).await };
            match attempt.await {
                Ok((name, name_was_taken)) => {
                    return printer.print(&AgentEvent::Joined { name, name_was_taken }, wall_clock());
                }
                Err(error) => on_error(&LinkError::of(&error, ErrorKind::Device)),
            }
            let pause = backoff.next_jittered(0.5, &mut rand::rng());
            tokio::time::sleep(pause).await;
        }
    }
}
