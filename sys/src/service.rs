//! Telling systemd how a program is doing. Under any other parent, these do nothing.

use sd_notify::NotifyState;

fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

pub fn ready() {
    notify(NotifyState::Ready);
}

pub fn stopping() {
    notify(NotifyState::Stopping);
}

/// Feeds systemd's watchdog for as long as `is_responsive` goes on returning.
pub async fn watchdog<F: Future<Output = ()>>(is_responsive: impl Fn() -> F) {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    loop {
        is_responsive().await;
        notify(NotifyState::Watchdog);
        tokio::time::sleep(limit / 2).await;
    }
}
