//! One page of a list.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Give it as `after` for the next page. The last page has none.
    pub next: Option<String>,
    /// For displays: how many match, on all pages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<usize>,
}

impl<T> Page<T> {
    /// A full page may have another after it.
    pub fn of(mut items: Vec<T>, limit: usize, cursor: impl FnOnce(&T) -> String) -> Self {
        items.truncate(limit);
        let next = if items.len() == limit { items.last().map(cursor) } else { None };
        Self { items, next, total: None }
    }
}
