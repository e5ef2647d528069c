//! Adding and updating displays from a Xibo CMS, CSV or JSON, and listing them in a form that reads back.
//!
//! A source becomes rows, the rows become a plan, and the plan is applied whole or not at all.

mod cms_version;
mod export;
pub(super) mod group_list;
mod inventory;
mod json;
mod plan;
mod row;
pub(super) mod sheet;
mod source;
mod xibo;

use anyhow::Result;
use serde::Serialize;

pub use cms_version::CmsVersion;
pub use export::{export, to_csv};
pub use plan::{PlanLine, Verb};
pub use source::ImportSource;
pub use xibo::XiboLogin;

use super::agents;
use super::home::Home;
use inventory::Inventory;
use plan::Plan;
use row::Field;

pub struct ImportRequest {
    pub source: ImportSource,
    /// It decides who listens on a WebSocket. A Xibo CMS is asked for it if it is absent.
    pub cms_version: Option<CmsVersion>,
    pub dry_run: bool,
}

#[derive(Serialize)]
pub struct ImportReport {
    pub dry_run: bool,
    /// One for each row of the source, in its order.
    pub rows: Vec<PlanLine>,
}

impl ImportReport {
    pub fn count(&self, verb: Verb) -> usize {
        self.rows.iter().filter(|row| row.verb == verb).count()
    }
}

/// A bad row is reported and left out, and stops no other.
pub fn import(home: &mut Home, request: ImportRequest) -> Result<ImportReport> {
    let ImportRequest { source, cms_version, dry_run } = request;
    let listing = source.read(cms_version)?;
    if listing.rows.iter().any(|row| !row.get(Field::Serial).is_empty()) {
        agents::learn_serials(home)?;
    }
    let fleet = home.registry.all_displays()?;
    let memberships = home.registry.memberships()?;
    let expected = home.registry.expected_devices()?;
    let inventory = Inventory::new(&fleet, &expected);
    let plan = Plan::make(&listing.rows, listing.cms_version, &fleet, &memberships, &inventory);
    if !dry_run {
        home.registry.change_displays(&plan.changes, &plan.expected)?;
    }
    Ok(ImportReport { dry_run, rows: plan.lines })
}
