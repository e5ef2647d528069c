//! An operator's questions, put to every shard, with the answers joined so that any relay gives the same.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use beckon_proto::SendId;
use beckon_proto::api::Refusal;

use super::router::Router;
use super::{Layout, ShardId};
use crate::inquiry::{
    Display, DisplaySearch, Feed, Finding, Happening, Message, MessageSearch, Overview, Page, Period,
    Question, Send, SendKey,
};
use crate::shard::{Task, misunderstood};

type Result<T> = std::result::Result<T, Refusal>;

/// Asks each shard what `question` makes of its id, and unwraps the findings.
macro_rules! survey {
    ($router:expr, $question:expr => $finding:ident) => {{
        let tasks: Vec<_> =
            $router.layout.channel_shards().map(|shard| (shard, Task::Ask(($question)(shard)))).collect();
        let found =
            $router.ask_each(tasks).await?.into_iter().map(|response| match response.into_finding()? {
                Finding::$finding(found) => Ok(found),
                _ => Err(misunderstood()),
            });
        found.collect::<Result<Vec<_>>>()?
    }};
}

impl Router {
    pub(super) async fn inquire(&self, question: Question) -> Result<Finding> {
        Ok(match question {
            Question::Overview => Finding::Overview(self.overview().await?),
            Question::Displays(search) => Finding::Displays(self.displays(search).await?),
            Question::Messages(search) => Finding::Messages(self.messages(search).await?),
            Question::Sends { before, limit } => Finding::Sends(self.sends(before, limit).await?),
            Question::SendsById { ids, links } => {
                let items = self.whole_sends(ids, links).await?.into_iter().map(|(_, send)| send).collect();
                Finding::Sends(Page { items, next: None, total: None })
            }
            Question::Events { after, limit } => Finding::Events(self.events(after, limit).await?),
            Question::Timeline(ref channel) => {
                self.ask_one(self.layout.shard_of(channel.as_str()), question).await?
            }
            Question::Burst(..) | Question::Announce(_) => self.ask_one(self.layout.home(), question).await?,
        })
    }

    async fn ask_one(&self, shard: ShardId, question: Question) -> Result<Finding> {
        self.ask(shard, Task::Ask(question)).await?.into_finding()
    }

    async fn overview(&self) -> Result<Overview> {
        let (mut all, mut periods) = (Overview::default(), BTreeMap::new());
        for Overview { now, online, offline, outbox, periods: own } in
            survey!(self, |_| Question::Overview => Overview)
        {
            (all.now, all.online, all.offline) =
                (all.now.max(now), all.online + online, all.offline + offline);
            all.outbox.add(outbox);
            for period in own {
                periods
                    .entry(period.start)
                    .or_insert(Period { start: period.start, ..Period::default() })
                    .add(&period);
            }
        }
        Ok(Overview { periods: periods.into_values().collect(), ..all })
    }

    async fn displays(&self, search: DisplaySearch) -> Result<Page<Display>> {
        let pages = survey!(self, |_| Question::Displays(search.clone()) => Displays);
        let total = pages.iter().map(|page| page.total).sum();
        let mut displays: Vec<_> = pages.into_iter().flat_map(|page| page.items).collect();
        displays.sort_by_cached_key(Display::cursor);
        Ok(Page { total, ..Page::of(displays, search.limit, Display::cursor) })
    }

    /// Messages are in order of time, then shard, then position. A position names its shard, which knows its time.
    async fn messages(&self, search: MessageSearch) -> Result<Page<Message>> {
        let mut cursor = None;
        if let Some(position) = search.before {
            let shard = Layout::shard_at(position).filter(|&shard| shard < self.layout.home());
            let shard = shard.ok_or_else(|| Refusal::invalid("no message has that position"))?;
            let itself = MessageSearch { before: Some(position + 1), limit: 1, ..MessageSearch::default() };
            let Finding::Messages(found) = self.ask_one(shard, Question::Messages(itself)).await? else {
                return Err(misunderstood());
            };
            let Some(message) = found.items.first() else { return Ok(found) };
            cursor = Some((shard, message.status.accepted));
        }
        let question = |shard: ShardId| {
            let until = match cursor.map(|(cursor_shard, time)| (shard.cmp(&cursor_shard), time)) {
                None | Some((Ordering::Equal, _)) => return Question::Messages(search.clone()),
                Some((Ordering::Less, time)) => time + Duration::from_millis(1),
                Some((Ordering::Greater, time)) => time,
            };
            let until = Some(search.until.map_or(until, |asked| asked.min(until)));
            Question::Messages(MessageSearch { before: None, until, ..search.clone() })
        };
        let mut messages: Vec<_> =
            survey!(self, question => Messages).into_iter().flat_map(|page| page.items).collect();
        messages.sort_unstable_by_key(|message| Reverse((message.status.accepted, message.status.position)));
        Ok(Page::of(messages, search.limit, Message::cursor))
    }

    /// A send begins at a different moment on each shard, and is listed by the last of them.
    async fn sends(&self, before: Option<SendKey>, limit: usize) -> Result<Page<Send>> {
        let pages = survey!(self, |_| Question::Sends { before, limit } => Sends);
        // Below this, some shard has sends that it has not named.
        let floor = pages.iter().filter_map(|page| SendKey::from_cursor(page.next.as_ref()?)).max();
        let mut ids: Vec<_> = pages.iter().flat_map(|page| &page.items).map(|send| send.id).collect();
        ids.sort_unstable();
        ids.dedup();
        let mut sends = self.whole_sends(ids, false).await?;
        sends.retain(|&(key, _)| Some(key) >= floor && before.is_none_or(|before| key < before));
        sends.sort_unstable_by_key(|&(key, _)| Reverse(key));
        let last = sends.get(limit - 1).map(|&(key, _)| key).or(floor);
        let items = sends.into_iter().take(limit).map(|(_, send)| send).collect();
        Ok(Page { items, next: last.map(SendKey::to_cursor), total: None })
    }

    async fn whole_sends(&self, ids: Vec<SendId>, links: bool) -> Result<Vec<(SendKey, Send)>> {
        let mut sends = BTreeMap::new();
        let pages = survey!(self, |_| Question::SendsById { ids: ids.clone(), links } => Sends);
        for part in pages.into_iter().flat_map(|page| page.items) {
            match sends.entry(part.id) {
                Entry::Vacant(slot) => drop(slot.insert((part.key(), part))),
                Entry::Occupied(mut slot) => {
                    let (key, send) = slot.get_mut();
                    *key = part.key().max(*key);
                    send.add(&part);
                }
            }
        }
        Ok(sends.into_values().collect())
    }

    /// The cursor is each shard's, with dots between.
    async fn events(&self, after: Option<String>, limit: usize) -> Result<Feed> {
        let question = |shard: ShardId| Question::Events {
            after: after.as_ref().map(|all| all.split('.').nth(shard.into()).unwrap_or_default().into()),
            limit: limit.div_ceil(self.layout.0.into()),
        };
        let mut feeds = survey!(self, question => Events);
        // The home shard has the sends. It comes last, so that no outcome is seen before its send.
        let home = self.layout.home();
        let Finding::Events(sends) = self.ask_one(home, question(home)).await? else {
            return Err(misunderstood());
        };
        feeds.push(sends);
        let next = feeds.iter().map(|feed| feed.next.as_str()).collect::<Vec<_>>().join(".");
        let missed = feeds.iter().any(|feed| feed.missed);
        let mut events: Vec<_> = feeds.into_iter().flat_map(|feed| feed.events).collect();
        events.sort_by_key(|event| (event.at, !matches!(event.kind, Happening::Send { .. })));
        Ok(Feed { events, next, missed })
    }
}
