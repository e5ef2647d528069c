//! Query strings. Their comments are part of the API's documentation.

use beckon_proto::admin::LinkState;
use beckon_proto::api::MAX_PAGE;
use beckon_proto::{Channel, SendId, Timestamp};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IntoDeserializer, value};
use utoipa::IntoParams;

use super::failure::Failure;
use crate::shard::paging::{Paging, SortKey, SortOrder};
use crate::shard::requests::{
    CountGroups, GroupColumn, ListDisplays, ListSends, ReadEvents, SearchMessages, SendKey, SortMessages,
};
use crate::shard::search::Search;

const USUAL_PAGE: u32 = 100;
const MAX_EVENTS: usize = 5000;

fn page_size(limit: Option<u32>) -> Result<usize, Failure> {
    match limit.unwrap_or(USUAL_PAGE) {
        size @ 1..=MAX_PAGE => Ok(size as usize),
        _ => Err(Failure::invalid(format!("limit is from 1 to {MAX_PAGE}"))),
    }
}

fn cursor<T>(after: Option<String>, read: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>, Failure> {
    let invalid = || Failure::invalid("after is not the next of an earlier page");
    after.map(|text| read(&text).ok_or_else(invalid)).transpose()
}

/// An empty cursor is below every key, and so stands for the first page.
fn paging(after: Option<String>, limit: Option<u32>) -> Result<Paging, Failure> {
    Ok(Paging { after: cursor(after, SortKey::from_cursor)?, limit: page_size(limit)? })
}

/// Reads `name` or `-name`.
fn sort_order<C: DeserializeOwned>(sort: &str) -> Result<SortOrder<C>, Failure> {
    let descending = sort.strip_prefix('-');
    let column: Result<C, value::Error> = C::deserialize(descending.unwrap_or(sort).into_deserializer());
    let column = column.map_err(|error| Failure::invalid(format!("sort: {error}")))?;
    Ok(SortOrder { column, is_descending: descending.is_some() })
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Displays {
    /// Words from its name and its groups, or part of its channel or address. Letter case and accents do not count.
    search: Option<String>,
    online: Option<bool>,
    /// A selector.
    #[param(example = "north and not is:online")]
    r#where: Option<String>,
    /// `name`, `status`, `since`, `groups`, `address` or `kind`, with `-` in front for descending order.
    #[param(default = "name")]
    sort: Option<String>,
    /// The `next` or `previous` of another page.
    after: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u32>,
}

impl Displays {
    pub fn into_request(self) -> Result<ListDisplays, Failure> {
        let selector = self.r#where.as_deref().map(str::parse).transpose();
        Ok(ListDisplays {
            search: Search::new(self.search.as_deref()),
            online: self.online,
            selector: selector.map_err(|error| Failure::invalid(format!("where, {error}")))?,
            order: sort_order(self.sort.as_deref().unwrap_or("name"))?,
            paging: paging(self.after, self.limit)?,
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Groups {
    /// Words from its name. Letter case and accents do not count.
    search: Option<String>,
    /// `name`, `displays`, `online`, `offline` or `offline_since`, with `-` in front for descending order.
    #[param(default = "name")]
    sort: Option<String>,
    /// The `next` or `previous` of another page.
    after: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u32>,
}

impl Groups {
    pub fn into_request(self) -> Result<(CountGroups, SortOrder<GroupColumn>, Paging), Failure> {
        let request = CountGroups(Search::new(self.search.as_deref()));
        let order = sort_order(self.sort.as_deref().unwrap_or("name"))?;
        Ok((request, order, paging(self.after, self.limit)?))
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Messages {
    channel: Option<Channel>,
    send: Option<SendId>,
    /// One state, or several with commas between.
    #[param(example = "failed,expired")]
    state: Option<String>,
    /// What the display's connection did after it got the message.
    link: Option<LinkState>,
    /// Accepted at this time or later. When sorting by `updated`: updated at this time or later.
    since: Option<Timestamp>,
    /// Accepted before this time. When sorting by `updated`: updated before it.
    until: Option<Timestamp>,
    /// Words from its display's name and groups, or part of its channel. It needs `sort`.
    search: Option<String>,
    /// `accepted`, `updated`, `name` or `state`, with `-` in front for descending order. It reads and counts every match.
    #[param(example = "-updated")]
    sort: Option<String>,
    /// The `next` or `previous` of another page.
    after: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u32>,
}

pub enum MessagesRequest {
    NewestFirst(SearchMessages),
    Sorted(SortMessages),
}

impl Messages {
    pub fn into_request(mut self) -> Result<MessagesRequest, Failure> {
        let Some(sort) = &self.sort else { return self.into_search().map(MessagesRequest::NewestFirst) };
        let order = sort_order(sort)?;
        let display_search = Search::new(self.search.take().as_deref());
        let paging = paging(self.after.take(), self.limit)?;
        Ok(MessagesRequest::Sorted(SortMessages {
            search: self.into_search()?,
            display_search,
            order,
            paging,
        }))
    }

    fn into_search(self) -> Result<SearchMessages, Failure> {
        if self.search.is_some() {
            return Err(Failure::invalid("search needs sort"));
        }
        if self.link.is_some() && self.send.is_none() && self.channel.is_none() {
            return Err(Failure::invalid("link needs a send or a channel"));
        }
        let states = self.state.iter().flat_map(|list| list.split(',')).map(|state| state.trim().parse());
        Ok(SearchMessages {
            id: None,
            channels: self.channel.map(|channel| vec![channel]),
            send: self.send,
            states: states
                .collect::<Result<_, beckon_proto::Invalid>>()
                .map_err(|error| Failure::invalid(error.to_string()))?,
            link: self.link,
            since: self.since,
            until: self.until,
            before: cursor(self.after, |text| text.parse().ok().filter(|&position| position > 0))?,
            limit: page_size(self.limit)?,
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Sends {
    /// Words from its label, or the start of its id.
    search: Option<String>,
    /// Begun at this time or later.
    since: Option<Timestamp>,
    /// Begun before this time.
    until: Option<Timestamp>,
    /// The `next` of the page before.
    after: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u32>,
}

impl Sends {
    pub fn into_request(self) -> Result<ListSends, Failure> {
        let bounds = [cursor(self.after, SendKey::from_cursor)?, self.until.map(SendKey::first_at)];
        Ok(ListSends {
            search: Search::new(self.search.as_deref()),
            since: self.since,
            before: bounds.into_iter().flatten().min(),
            limit: page_size(self.limit)?,
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Events {
    /// The `next` of the answer before. Without it, the answer is empty, and its `next` stands for now.
    after: Option<String>,
    /// If nothing has happened since, wait up to 25 s for something to.
    wait: Option<bool>,
}

impl Events {
    pub fn request(&self) -> ReadEvents {
        ReadEvents { after: self.after.clone(), limit: MAX_EVENTS }
    }

    pub fn may_wait(&self) -> bool {
        self.wait == Some(true) && self.after.is_some()
    }
}
