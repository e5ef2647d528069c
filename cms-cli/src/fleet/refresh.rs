//! What surrounds an operation: learning what has changed elsewhere, and passing on what it changed.

use anyhow::Result;

use super::home::Home;
use super::{standing, sync};

/// Learns what other homes and displays have done, and gives any newcomer its rules.
pub fn catch_up(home: &mut Home) -> Result<()> {
    sync::catch_up(home)?;
    standing::reconcile(home)?;
    Ok(())
}

/// For an operation that reads no displays: catches up only if a newcomer could be waiting for a rule.
pub fn keep_rules(home: &mut Home) -> Result<()> {
    if home.registry.has_rules()? { catch_up(home) } else { Ok(()) }
}

/// Runs `work` on an up-to-date view of the fleet, and then shares what it changed.
pub fn change<T>(home: &mut Home, work: impl FnOnce(&mut Home) -> Result<T>) -> Result<T> {
    sync::catch_up(home)?;
    let result = work(home)?;
    sync::share(home)?;
    // Only now, so that no display is first sent what this work replaces.
    standing::reconcile(home)?;
    Ok(result)
}
