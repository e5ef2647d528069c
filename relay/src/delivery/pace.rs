//! How fast bulk messages go.

use serde::{Deserialize, Serialize};

/// Bulk messages a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    pub base: f64,
    pub ceiling: f64,
}

impl Default for Pace {
    fn default() -> Self {
        Self { base: 10.0, ceiling: 200.0 }
    }
}
