//! A display's end of the link: for the agent, and for `beckon doctor`, which plays one.
//!
//! [`Link`] holds the rules and does no I/O. [`Transport`] carries out what it decides.

pub mod trouble;

mod relay_clock;
mod rules;
mod transport;

use std::time::Duration;

use tokio::time::timeout;

pub use rules::{Heard, Link, News, Traffic};
pub use transport::Transport;

use crate::Clock;
use trouble::{Kind, Trouble};

/// Longer than a stock XMR's heartbeat, which is all that it ever says.
const PROBE_LIMIT: Duration = Duration::from_secs(40);

/// Drives a link until it has news.
pub async fn next_news(link: &mut Link, transport: &mut Transport, clock: Clock) -> News {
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
pub async fn probe(link: &mut Link, transport: &mut Transport, clock: Clock) -> Result<(), Trouble> {
    match timeout(PROBE_LIMIT, next_news(link, transport, clock)).await {
        Ok(News::Offline(trouble)) => Err(trouble),
        Ok(_) => Ok(()),
        Err(_) => Err(Kind::Silence.because("the relay sent neither a challenge nor a heartbeat")),
    }
}
