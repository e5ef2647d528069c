//! The arguments that choose displays.

use beckon_proto::Name;
use clap::Args;

use crate::fleet::Selection;

#[derive(Args)]
pub(crate) struct Targets {
    /// These displays
    #[arg(long, global = true, value_name = "NAME", num_args = 1..)]
    pub display: Vec<Name>,
    /// The displays in these groups
    #[arg(long, global = true, value_name = "GROUP", num_args = 1..)]
    pub group: Vec<Name>,
}

impl Targets {
    pub fn is_empty(&self) -> bool {
        self.display.is_empty() && self.group.is_empty()
    }
}

/// Naming nothing means every display. A command for which that is dangerous asks for `--all` itself.
impl From<Targets> for Selection {
    fn from(targets: Targets) -> Self {
        if targets.is_empty() {
            Self::All
        } else {
            Self::Named { displays: targets.display, groups: targets.group }
        }
    }
}
