//! Holding displays against selectors, without reading more of them than a selector asks about.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};
use beckon_proto::selector::{DisplayFacts, Selector, Term};
use beckon_proto::{Channel, Name};

use super::{Registry, displays, members, releases};

/// The members of some groups, by their rows.
pub struct GroupIndex(HashMap<Name, HashSet<i64>>);

impl GroupIndex {
    /// Gives `judge` what the registry knows of the display in this row.
    pub fn judge<T>(
        &self,
        row: i64,
        name: &str,
        channel: &str,
        judge: impl FnOnce(DisplayFacts<'_>) -> T,
    ) -> T {
        let is_in = &|group: &Name| self.0.get(group).is_some_and(|members| members.contains(&row));
        judge(DisplayFacts { name, is_agent: Channel::is_of_agent(channel), is_in, presence: None })
    }
}

/// A display that a selector matches, or may.
pub struct Candidate {
    pub row: i64,
    pub name: String,
    pub is_agent: bool,
    /// Set if that turns on what the relay has seen of this channel.
    pub undecided: Option<Channel>,
}

impl Registry {
    /// Spells each name in it as the fleet does. A name that the fleet does not have is an error.
    pub fn check_selector(&self, selector: &mut Selector) -> Result<()> {
        for term in selector.terms_mut() {
            match term {
                Term::Group(group) => match members::existing_group(&self.connection, group) {
                    Ok(stored) => *group = stored,
                    Err(_) if displays::find(&self.connection, group)?.is_some() => {
                        let meant = Term::Display(group.clone());
                        bail!("there is no group \"{group}\"; for the display of that name, write {meant}")
                    }
                    Err(error) => return Err(error),
                },
                Term::Display(name) => *name = self.display(name)?.name,
                Term::Release(name) => *name = releases::named(&self.connection, name)?.release.name,
                _ => {}
            }
        }
        Ok(())
    }

    /// Of the groups that these selectors name.
    pub fn group_index<'a>(&self, selectors: impl IntoIterator<Item = &'a Selector>) -> Result<GroupIndex> {
        let mut select =
            self.connection.prepare_cached("SELECT display FROM members WHERE group_name = ?")?;
        let mut index = HashMap::new();
        for term in selectors.into_iter().flat_map(Selector::terms) {
            if let Term::Group(group) = term
                && !index.contains_key(group)
            {
                let members =
                    select.query_map([group.as_str()], |row| row.get(0))?.collect::<Result<_, _>>()?;
                index.insert(group.clone(), members);
            }
        }
        Ok(GroupIndex(index))
    }

    /// In no order. With no selector, every display.
    pub fn candidates(&self, selector: Option<&Selector>, groups: &GroupIndex) -> Result<Vec<Candidate>> {
        let mut select = self.connection.prepare_cached("SELECT display, name, channel FROM displays")?;
        let mut rows = select.query([])?;
        let mut candidates = Vec::new();
        while let Some(columns) = rows.next()? {
            let row = columns.get(0)?;
            let (name, channel) = (columns.get_ref(1)?.as_str()?, columns.get_ref(2)?.as_str()?);
            let matches = match selector {
                Some(selector) => groups.judge(row, name, channel, |facts| selector.matches(&facts)),
                None => Some(true),
            };
            let undecided = match matches {
                Some(false) => continue,
                Some(true) => None,
                None => Some(channel.parse()?),
            };
            candidates.push(Candidate {
                row,
                name: name.into(),
                is_agent: Channel::is_of_agent(channel),
                undecided,
            });
        }
        Ok(candidates)
    }
}
