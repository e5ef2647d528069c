//! Sorted lists that say how long they are, and can be paged through both ways.
//!
//! Each shard offers all of its matches to a [`Selection`], which keeps one page of them. The selections of a
//! cluster's shards merge into one. A cursor is a [`SortKey`], so pages stay in place while the list changes.

use std::collections::{BTreeMap, BTreeSet};

use beckon_proto::admin::Page;
use serde::{Deserialize, Serialize};

use super::search::fold;

/// An item's place in a list. Keys are compared as bytes, and no two items have the same.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SortKey(#[serde(with = "hex")] Vec<u8>);

/// With room for a usual name and channel, since a list makes a key for each of its items.
impl Default for SortKey {
    fn default() -> Self {
        Self(Vec::with_capacity(128))
    }
}

impl SortKey {
    pub fn from_cursor(text: &str) -> Option<Self> {
        hex::decode(text).ok().map(Self)
    }

    fn to_cursor(&self) -> String {
        hex::encode(&self.0)
    }

    pub fn push_number(&mut self, number: i64) {
        // With the sign bit flipped, negative numbers come first.
        self.0.extend((number ^ i64::MIN).to_be_bytes());
    }

    /// In natural order: `shop 2` comes before `Shop 10`, and `é` goes with `e`.
    pub fn push_text(&mut self, text: &str) {
        let folded = fold(text);
        for run in folded.as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit()) {
            if run[0].is_ascii_digit() {
                let zeros = run.iter().take_while(|&&digit| digit == b'0').count();
                let digits = &run[zeros..];
                // Of two numbers, the one with more digits is the greater.
                self.0.extend([b'0', digits.len().try_into().unwrap_or(u8::MAX)]);
                self.0.extend(digits);
            } else {
                self.0.extend(run);
            }
        }
        self.0.push(0);
    }

    /// Tells apart texts that have the same place in natural order.
    pub fn push_exact(&mut self, text: &str) {
        self.0.extend(text.bytes());
        self.0.push(0);
    }

    /// By name, and then those with no name, by channel.
    pub fn push_display(&mut self, name: Option<&str>, channel: &str) {
        self.0.push(name.is_none().into());
        self.push_text(name.unwrap_or_default());
        self.push_exact(channel);
    }

    /// Turns round the order of all that has been pushed so far.
    pub fn reverse(&mut self) {
        for byte in &mut self.0 {
            *byte = !*byte;
        }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct SortOrder<Column> {
    pub column: Column,
    pub is_descending: bool,
}

/// Which page is wanted.
#[derive(Clone, Serialize, Deserialize)]
pub struct Paging {
    pub after: Option<SortKey>,
    pub limit: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Selection<T> {
    paging: Paging,
    /// The first items after the cursor.
    items: BTreeMap<SortKey, T>,
    /// The last keys up to the cursor: those of the page before, and that page's own cursor.
    earlier: BTreeSet<SortKey>,
    offset: usize,
    total: usize,
}

impl<T> Selection<T> {
    pub fn new(paging: Paging) -> Self {
        Self { paging, items: BTreeMap::new(), earlier: BTreeSet::new(), offset: 0, total: 0 }
    }

    /// `make_item` is called only if the item may be on the page.
    pub fn offer(&mut self, key: SortKey, make_item: impl FnOnce() -> T) {
        self.total += 1;
        if self.paging.after.as_ref().is_some_and(|after| key <= *after) {
            self.offset += 1;
            self.earlier.insert(key);
        } else if self.items.len() < self.paging.limit || self.items.keys().next_back() > Some(&key) {
            self.items.insert(key, make_item());
        }
        self.trim();
    }

    /// Takes in another shard's.
    pub fn add(&mut self, mut other: Self) {
        self.items.append(&mut other.items);
        self.earlier.append(&mut other.earlier);
        self.offset += other.offset;
        self.total += other.total;
        self.trim();
    }

    fn trim(&mut self) {
        while self.items.len() > self.paging.limit {
            self.items.pop_last();
        }
        while self.earlier.len() > self.paging.limit + 1 {
            self.earlier.pop_first();
        }
    }

    pub fn try_map<U, E>(self, mut convert: impl FnMut(T) -> Result<U, E>) -> Result<Selection<U>, E> {
        let Self { paging, items, earlier, offset, total } = self;
        let items =
            items.into_iter().map(|(key, item)| Ok((key, convert(item)?))).collect::<Result<_, E>>()?;
        Ok(Selection { paging, items, earlier, offset, total })
    }

    pub fn into_page(self) -> Page<T> {
        let has_more = self.offset + self.items.len() < self.total;
        let next = self.items.keys().next_back().filter(|_| has_more).map(SortKey::to_cursor);
        let previous = if self.offset > self.paging.limit {
            self.earlier.first().map(SortKey::to_cursor)
        } else {
            (self.offset > 0).then(String::new)
        };
        let items = self.items.into_values().collect();
        Page { items, next, total: Some(self.total), offset: Some(self.offset), previous }
    }
}
