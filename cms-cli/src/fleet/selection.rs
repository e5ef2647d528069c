//! Choosing displays.

use anyhow::Result;
use beckon_proto::Name;

use super::home::Home;
use crate::registry::Display;

pub enum Selection {
    All,
    /// The displays that are named or in a named group. An unknown name is an error.
    Named {
        displays: Vec<Name>,
        groups: Vec<Name>,
    },
}

impl Selection {
    /// Each display once, in order of name.
    pub(super) fn resolve(&self, home: &Home) -> Result<Vec<Display>> {
        match self {
            Self::All => home.registry.all_displays(),
            Self::Named { displays, groups } => home.registry.displays_in(displays, groups),
        }
    }
}
