//! Joining a fleet.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use beckon_host::{Clock, address};
use beckon_proto::Name;
use beckon_proto::invite::Invite;
use beckon_proto::link::Upstream;
use beckon_proto::text::show_duration;
use tokio::time::timeout;

use crate::device::{Link, News};
use crate::state::{Membership, Store};
use crate::transport::Transport;

pub async fn join(
    store: &Store,
    invite: &Invite,
    name: Name,
    deadline: Duration,
    replace: bool,
) -> Result<()> {
    ensure!(
        replace || store.membership()?.is_none_or(|membership| membership.cms == invite.cms),
        "this display is in another CMS's fleet; add --replace to leave it"
    );
    let display_url = address::display_url(&invite.display_url).context("the invite's relay address")?;
    let identity = store.identity()?;
    let request = invite.join(name.clone(), identity.signing.verifying_key(), identity.opening.sealing_key());
    let mut transport = Transport::new(Some(display_url.clone()), identity.channel());
    let mut link = Link::new(identity.signing, rand::make_rng());
    let mut trouble = "no answer came; is it a Beckon relay, and is its port open?".to_owned();
    let clock = Clock::start();
    while clock.now().uptime < deadline {
        let mut news = link.advance(clock.now());
        while let Some(traffic) = link.next_traffic() {
            transport.carry(traffic);
        }
        let wait = link.wake_at().min(deadline).saturating_sub(clock.now().uptime);
        if news.is_none() {
            news = timeout(wait, transport.hear()).await.ok().and_then(|heard| link.hear(heard, clock.now()));
        }
        match news {
            Some(News::Online { receipts: true }) => link.send(Upstream::Join(Box::new(request.clone()))),
            Some(News::Offline { reason }) => trouble = reason,
            Some(News::Refused { reason }) => bail!("the relay refused the join: {reason}"),
            Some(News::Joined) => {
                store.set_membership(&Membership { name: name.clone(), cms: invite.cms, display_url })?;
                return Ok(writeln!(
                    std::io::stdout(),
                    "Joined as {name}. Start the agent with `beckon-agent run --config FILE`."
                )?);
            }
            _ => {}
        }
    }
    bail!(
        "could not join through {} in {}: {trouble}",
        address::without_secrets(&display_url),
        show_duration(deadline)
    )
}
