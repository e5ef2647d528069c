//! Groups, and how many of their displays are online.

use beckon_proto::admin::{GroupSummary, Page};
use beckon_proto::api::Refusal;
use beckon_proto::{Channel, Now};
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::names::name_requests;
use crate::shard::paging::{Paging, Selection, SortKey, SortOrder};
use crate::shard::request::{Request, Shards};
use crate::shard::responder::Responder;
use crate::shard::search::Search;
use crate::shard::state::Shard;
use crate::store::{Cost, Reader};

name_requests! {
    CountGroups => "count_groups",
}

/// A group spans shards, so the reply has every match, and [`page_of_groups`] sorts them afterwards.
#[derive(Clone, Serialize, Deserialize)]
pub struct CountGroups(pub Search);

impl Request for CountGroups {
    type Reply = Vec<GroupSummary>;

    fn serve(self, shard: &mut Shard, responder: Responder<Self::Reply>, _: Now) -> rusqlite::Result<()> {
        let channels: Vec<Channel> = shard.core.channels_online().cloned().collect();
        shard.query(Cost::Quick, responder, move |reader| {
            let mut groups = count(reader, &channels.iter().map(Channel::as_str).collect())?;
            groups.retain(|group| self.0.matches_words([group.name.as_str()]));
            Ok(groups)
        })
    }

    async fn route(self, shards: &Shards) -> Result<Self::Reply, Refusal> {
        let mut groups = Groups::default();
        for part in shards.ask_all(self).await?.into_iter().flatten() {
            groups.add(part);
        }
        Ok(groups.0.into_values().collect())
    }
}

/// By name in lower case, since that is how a selector compares them.
#[derive(Default)]
struct Groups(HashMap<String, GroupSummary>);

impl Groups {
    fn add(&mut self, part: GroupSummary) {
        self.0.entry(part.name.to_ascii_lowercase()).and_modify(|group| group.add(&part)).or_insert(part);
    }
}

fn count(reader: Reader<'_>, online: &HashSet<&str>) -> rusqlite::Result<Vec<GroupSummary>> {
    // Many displays are in just the same groups, so each such list is read only once.
    let mut by_list: HashMap<String, (Vec<String>, GroupSummary)> = HashMap::default();
    reader.visit_displays(|display| {
        let Some(list) = display.group_list else { return Ok(()) };
        let is_online = online.contains(display.channel);
        let absence = if is_online { None } else { display.last_presence(reader)? };
        let one = GroupSummary {
            name: String::new(),
            online: is_online.into(),
            offline: (!is_online).into(),
            offline_since: absence.map(|absence| absence.since),
        };
        match by_list.get_mut(list) {
            Some((_, sum)) => sum.add(&one),
            None => drop(by_list.insert(list.into(), (display.groups()?, one))),
        }
        Ok(())
    })?;
    let mut groups = Groups::default();
    for (names, sum) in by_list.into_values() {
        for name in names {
            groups.add(GroupSummary { name, ..sum });
        }
    }
    Ok(groups.0.into_values().collect())
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupColumn {
    #[default]
    Name,
    Displays,
    Online,
    Offline,
    OfflineSince,
}

pub fn page_of_groups(
    groups: Vec<GroupSummary>,
    order: SortOrder<GroupColumn>,
    paging: Paging,
) -> Page<GroupSummary> {
    let mut selection = Selection::new(paging);
    for group in groups {
        let mut key = SortKey::default();
        match order.column {
            GroupColumn::Name => key.push_text(&group.name),
            GroupColumn::Displays => key.push_number((group.online + group.offline) as i64),
            GroupColumn::Online => key.push_number(group.online as i64),
            GroupColumn::Offline => key.push_number(group.offline as i64),
            GroupColumn::OfflineSince => {
                key.push_number(group.offline_since.map_or(i64::MAX, |since| since.0))
            }
        }
        if order.is_descending {
            key.reverse();
        }
        key.push_text(&group.name);
        key.push_exact(&group.name);
        selection.offer(key, || group);
    }
    selection.into_page()
}
