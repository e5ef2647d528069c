//! Reading a send's outcomes later.

use anyhow::{Context, Result};

use super::options::Wait;
use super::report::{Goal, SendReport};
use super::{follow, lookup};
use crate::fleet::home::Home;

/// `id` is a send's key, its id or a part of its id. With none, it is the latest send.
pub fn status(home: &mut Home, id: Option<&str>, wait: Wait) -> Result<SendReport> {
    let send = match id {
        Some(id) => lookup::find(home, id)?,
        None => home.registry.latest_send()?.context("nothing has been sent from here lately")?,
    };
    let mut outcomes = follow::stored_outcomes(home, &send)?;
    follow::follow(home, &send, &mut outcomes, wait)?;
    Ok(SendReport::new(send, outcomes, Goal::after(wait)))
}
