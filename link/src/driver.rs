//! Runs a [`Link`] over a [`Transport`], for a caller that has nothing else to wait for.

use std::time::Duration;

use beckon_sys::Clock;
use tokio::time::timeout;

use crate::error::{ErrorKind, LinkError};
use crate::{Link, LinkEvent, Transport};

/// Longer than a stock XMR's heartbeat, which is all that it ever says.
const PROBE_LIMIT: Duration = Duration::from_secs(40);

/// Drives a link until it has an event.
pub async fn next_event(link: &mut Link, transport: &mut Transport, clock: Clock) -> LinkEvent {
    loop {
        let timer_event = link.advance(clock.now());
        while let Some(command) = link.next_command() {
            transport.execute(command);
        }
        if let Some(event) = timer_event {
            return event;
        }
        let wait = link.wake_at().saturating_sub(clock.now().uptime);
        if let Ok(received) = timeout(wait, transport.next_event()).await
            && let Some(event) = link.handle(received, clock.now())
        {
            return event;
        }
    }
}

/// Makes one attempt to bring a new link online.
pub async fn probe(link: &mut Link, transport: &mut Transport, clock: Clock) -> Result<(), LinkError> {
    match timeout(PROBE_LIMIT, next_event(link, transport, clock)).await {
        Ok(LinkEvent::Offline(error)) => Err(error),
        Ok(_) => Ok(()),
        Err(_) => Err(ErrorKind::Silence.because("the relay sent neither a challenge nor a heartbeat")),
    }
}
