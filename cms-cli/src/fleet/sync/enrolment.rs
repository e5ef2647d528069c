//! Picks up the agents that have joined through the relay.

use anyhow::Result;
use beckon_proto::Name;
use beckon_proto::api::MAX_PAGE;

use crate::fleet::home::Home;
use crate::registry::Enrolment;

pub fn enrol_new_agents(home: &mut Home) -> Result<()> {
    loop {
        let cursors = home.registry.open_invites()?;
        if cursors.is_empty() {
            return Ok(());
        }
        let (joins, closed) = home.relay.joins(cursors.clone())?;
        let enrolments = home.registry.enrol(&joins, &closed)?;
        for (record, enrolment) in joins.iter().zip(enrolments) {
            give_notice(home, &record.join.name, enrolment);
        }
        let is_last_page = joins.len() < MAX_PAGE as usize;
        // A relay that repeats a page must not keep this going for ever.
        if is_last_page || home.registry.open_invites()? == cursors {
            return Ok(());
        }
    }
}

fn give_notice(home: &Home, wanted: &Name, enrolment: Enrolment) {
    match enrolment {
        Enrolment::Added(name) if name != *wanted => {
            home.notice(format_args!(
                "a new display asked for the name {wanted}, which is taken; it is {name}"
            ));
        }
        Enrolment::SameDevice { name, earlier } => home.notice(format_args!(
            "the new display {name} has the serial number of {earlier}; if it is that device, use `beckon display replace`"
        )),
        Enrolment::Refused(reason) => home.notice(format_args!("ignored a join as {wanted}: {reason}")),
        Enrolment::Added(_) | Enrolment::Expected | Enrolment::Known => {}
    }
}
