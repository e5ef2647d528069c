//! Finding a send from what someone typed.

use anyhow::{Result, ensure};
use beckon_proto::SendId;

use super::ids;
use crate::fleet::home::Home;
use crate::registry::SendRecord;

const FEWEST_DIGITS: usize = 4;

/// By its key, its id or a part of its id.
pub fn find(home: &Home, typed: &str) -> Result<SendRecord> {
    let typed = typed.trim();
    let send = match home.registry.send(ids::keyed(&home.cms, typed))? {
        Some(send) => send,
        None => by_digits(home, typed)?,
    };
    check_has_messages(home, send.id)?;
    Ok(send)
}

/// A full registry forgets a send's messages before it forgets its key.
pub fn check_has_messages(home: &Home, id: SendId) -> Result<()> {
    ensure!(
        home.registry.has_messages(id)?,
        "newer sends have displaced the outcomes of send {id}; see `beckon history`"
    );
    Ok(())
}

fn by_digits(home: &Home, typed: &str) -> Result<SendRecord> {
    let mut sends = home.registry.sends_holding(typed)?;
    ensure!(
        !sends.is_empty(),
        "there is no send {typed:?} in this home; `beckon history` lists the recent sends of every home, and `beckon standing` shows how rules stand"
    );
    ensure!(
        sends.len() == 1 && typed.len() >= FEWEST_DIGITS,
        "{typed:?} is too little of a send's id to tell which; its last digits differ the most"
    );
    Ok(sends.remove(0))
}
