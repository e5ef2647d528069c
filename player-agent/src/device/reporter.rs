//! Telling the relay of results, of the content's version, and of how the agent stands.

use std::collections::BTreeSet;

use beckon_link::Link;
use beckon_proto::MessageId;
use beckon_proto::link::Upstream;
use beckon_proto::standing::AgentReport;

use super::uploads::Uploads;
use crate::state::{Report, Store};

/// The most results that may be on their way to the relay at once.
const WINDOW: u32 = 64;

/// What has been sent on this connection. A result stays in the store until the relay confirms it, so
/// forgetting any of this only sends something again.
#[derive(Default)]
pub struct Reporter {
    unconfirmed: BTreeSet<MessageId>,
    content_version: Option<u64>,
    report: Option<AgentReport>,
    reports_sent: u64,
    reports_confirmed: u64,
}

impl Reporter {
    pub fn send_new(
        &mut self,
        store: &Store,
        uploads: &mut Uploads,
        link: &mut Link,
    ) -> rusqlite::Result<()> {
        if !link.takes_results() {
            return Ok(());
        }
        if let Some(version) = store.content_version()?
            && self.content_version != Some(version)
        {
            self.content_version = Some(version);
            link.send(Upstream::Content { version });
        }
        for Report { id, outcome } in store.reports(WINDOW)? {
            if let Some(outcome) = uploads.outcome_for(id, outcome)
                && self.unconfirmed.insert(id)
            {
                link.send(Upstream::Result { id, outcome });
            }
        }
        Ok(())
    }

    /// Sends it if it is new.
    pub fn send_report(&mut self, report: AgentReport, link: &mut Link) {
        if self.report.as_ref() != Some(&report) {
            self.reports_sent += 1;
            link.send(Upstream::Report { number: self.reports_sent, report: Box::new(report.clone()) });
            self.report = Some(report);
        }
    }

    pub fn repeat_report(&mut self) {
        self.report = None;
    }

    pub fn confirm_report(&mut self, number: u64) {
        self.reports_confirmed = number;
    }

    pub fn confirm(&mut self, id: MessageId, store: &Store) -> rusqlite::Result<()> {
        store.forget_report(id)?;
        self.unconfirmed.remove(&id);
        Ok(())
    }

    /// Has whatever is not confirmed sent again.
    pub fn retry_unconfirmed(&mut self) {
        self.unconfirmed.clear();
        if self.reports_confirmed != self.reports_sent {
            self.report = None;
        }
    }
}
