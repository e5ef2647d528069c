//! A display's end of the link: for the agent, and for `beckon doctor`, which plays one.
//!
//! [`Link`] holds the rules and does no I/O. [`Transport`] carries out what it decides.

pub mod error;

mod relay_clock;
mod rules;
mod transport;

use std::time::Duration;

use tokio::time::timeout;

pub use rules::{Link, LinkEvent, TransportCommand, TransportEvent};
pub use transport::Transport;

use beckon_sys::Clock;
use error::{Kind, LinkError};

/// Longer than a stock XMR's heartbeat, which is all that it ever says.
const PROBE_LIMIT: Duration = Duration::from_secs(40);

/// Drives a link until it has news.
pub async fn next_news(link: &mut Link, transport: &mut Transport, clock: Clock) -> LinkEvent {
    loop {
        let mut news = link.advance(clock.now());
        while let Some(traffic) = link.next_traffic() {
            transport.carry(traffic);
        }
        if news.is_none() {
            let wait = link.wake_at().saturating_sub(clock.now().uptime);
            news = timeout(wait, transport.hear()).await.ok().and_then(|heard| link.hear(heard, clock.now()));
        }
        if let Some(news) = news {
            return news;
        }
    }
}

/// Makes one attempt to bring a new link online.
pub async fn probe(link: &mut Link, transport: &mut Transport, clock: Clock) -> Result<(), LinkError> {
    match timeout(PROBE_LIMIT, next_news(link, transport, clock)).await {
        Ok(LinkEvent::Offline(trouble)) => Err(trouble),
        Ok(_) => Ok(()),
        Err(_) => Err(Kind::Silence.because("the relay sent neither a challenge nor a heartbeat")),
    }
}
