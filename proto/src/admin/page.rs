//! One page of a list.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Give it as `after` for the next page. The last page has none.
    pub next: Option<String>,
    /// How many match, on all pages. Sends have none, and messages have it only with `sort`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<usize>,
    /// With `total`: how many are on the pages before this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<usize>,
    /// With `total`: give it as `after` for the page before. It is empty if that is the first page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<String>,
}

impl<T> Page<T> {
    /// A full page may have another after it.
    pub fn of(mut items: Vec<T>, limit: usize, cursor: impl FnOnce(&T) -> String) -> Self {
        items.truncate(limit);
        let next = if items.len() == limit { items.last().map(cursor) } else { None };
        Self::uncounted(items, next)
    }

    pub fn uncounted(items: Vec<T>, next: Option<String>) -> Self {
        Self { items, next, total: None, offset: None, previous: None }
    }
}
