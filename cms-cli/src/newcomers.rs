//! Picks up the agents that have joined through the relay.

use anyhow::Result;
use beckon_proto::api::{JoinRecord, MAX_PAGE};

use crate::home::Home;
use crate::print::note;
use crate::registry::Enrolment;

impl Home {
    pub fn pick_up_newcomers(&mut self) -> Result<()> {
        loop {
            let cursors = self.registry.open_invites()?;
            if cursors.is_empty() {
                return Ok(());
            }
            let (joins, closed) = self.relay.joins(cursors.clone())?;
            for (JoinRecord { join, .. }, enrolment) in
                joins.iter().zip(self.registry.enrol(&joins, &closed)?)
            {
                match enrolment {
                    Enrolment::Added(name) if name != join.name => {
                        note(format_args!(
                            "a new display asked for the name {}, which is taken; it is {name}",
                            join.name
                        ));
                    }
                    Enrolment::Refused(reason) => {
                        note(format_args!("ignored a join as {}: {reason}", join.name))
                    }
                    Enrolment::Added(_) | Enrolment::Known => {}
                }
            }
            if joins.len() < MAX_PAGE as usize || self.registry.open_invites()? == cursors {
                return Ok(());
            }
        }
    }
}
