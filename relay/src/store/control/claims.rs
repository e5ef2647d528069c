//! Which instruction each keyed send is, so that two homes cannot use one key for two.

use beckon_proto::SendId;
use beckon_proto::api::{KeyClaim, Refusal};
use rusqlite::OptionalExtension;

use super::change::ControlChange;
use super::transaction::{Control, Decision};
use crate::store::rows::Totals;

const MAX_KEY_CLAIMS: i64 = 1_000_000;

impl Control<'_> {
    pub fn claim_key(&mut self, claim: &KeyClaim) -> Decision {
        let mut select =
            self.connection.prepare_cached("SELECT digest, label FROM key_claims WHERE send = ?")?;
        let earlier: Option<([u8; 16], String)> =
            select.query_row([claim.send.0], |row| row.try_into()).optional()?;
        match earlier {
            Some((digest, _)) if digest == claim.digest.0 => return Ok(Ok(())),
            Some((_, label)) => return Ok(Err(claim.conflict(&label))),
            None => {}
        }
        if Totals::read(self.connection)?.key_claims >= MAX_KEY_CLAIMS {
            return Ok(Err(Refusal::unavailable(format_args!(
                "the relay holds {MAX_KEY_CLAIMS} keys of sends"
            ))));
        }
        let lifetime = claim.ttl.duration() + SendId::REMEMBERED;
        self.apply(ControlChange::ClaimKey {
            send: claim.send.0,
            digest: claim.digest.0,
            label: claim.label.as_str().into(),
            lifetime_ms: lifetime.as_millis() as i64,
        })?;
        Ok(Ok(()))
    }
}
