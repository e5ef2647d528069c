//! Choosing displays.

use anyhow::{Context, Result, ensure};
use beckon_proto::Name;
use beckon_proto::selector::{DisplayFacts, Selector, Term};
use beckon_sys::wall_clock;

use super::home::Home;
use crate::registry::{Candidate, Display, GroupIndex};

/// An unknown name is an error.
#[derive(Clone)]
pub enum Selection {
    All,
    /// The displays that are named or in a named group.
    Named {
        displays: Vec<Name>,
        groups: Vec<Name>,
    },
    /// It is an error if none matches.
    Where(Selector),
}

impl Selection {
    /// Each display once, in order of name.
    pub(super) fn resolve(&self, home: &mut Home) -> Result<Vec<Display>> {
        match self {
            Self::All => home.registry.all_displays(),
            Self::Named { displays, groups } => home.registry.displays_in(displays, groups),
            Self::Where(_) => {
                let rows = self.rows(home)?;
                home.registry.displays_at(rows)
            }
        }
    }

    pub fn of_names(names: &[String]) -> Result<Self> {
        let displays = names.iter().map(|name| name.parse()).collect::<Result<_, _>>()?;
        Ok(Self::Named { displays, groups: Vec::new() })
    }

    /// The same displays' names, which are much quicker to find.
    pub fn names(&self, home: &mut Home) -> Result<Vec<String>> {
        Ok(self.candidates(home)?.into_iter().map(|candidate| candidate.name).collect())
    }

    pub(super) fn rows(&self, home: &mut Home) -> Result<Vec<i64>> {
        Ok(self.candidates(home)?.into_iter().map(|candidate| candidate.row).collect())
    }

    /// Nothing stands for every display. The names in it have not been checked.
    pub(super) fn to_selector(&self) -> Option<Selector> {
        match self {
            Self::All => None,
            Self::Where(selector) => Some(selector.clone()),
            Self::Named { displays, groups } => {
                let terms = groups
                    .iter()
                    .cloned()
                    .map(Term::Group)
                    .chain(displays.iter().cloned().map(Term::Display));
                let mut parts: Vec<_> = terms.map(Selector::Term).collect();
                // So that the same choice in another order is the same selector.
                parts.sort_by_cached_key(|part| part.to_string().to_lowercase());
                parts.dedup();
                Some(if parts.len() == 1 { parts.remove(0) } else { Selector::Or(parts) })
            }
        }
    }

    fn candidates(&self, home: &mut Home) -> Result<Vec<Candidate>> {
        let mut selector = self.to_selector();
        if let Some(selector) = &mut selector {
            home.registry.check_selector(selector)?;
        }
        let groups = home.registry.group_index(&selector)?;
        let mut candidates = home.registry.candidates(selector.as_ref(), &groups)?;
        if let Some(selector) = &selector {
            decide_by_presence(home, selector, &groups, &mut candidates)?;
            ensure!(!candidates.is_empty(), "no display matches {selector}");
        }
        candidates.sort_by_cached_key(|candidate| candidate.name.to_ascii_lowercase());
        Ok(candidates)
    }
}

fn decide_by_presence(
    home: &mut Home,
    selector: &Selector,
    groups: &GroupIndex,
    candidates: &mut Vec<Candidate>,
) -> Result<()> {
    let channels: Vec<_> = candidates.iter().filter_map(|candidate| candidate.undecided.clone()).collect();
    let presences = home.relay.presence(&channels).context("the selector needs to know who is online")?;
    let mut presences = presences.into_iter();
    let now = wall_clock();
    candidates.retain(|Candidate { row, name, undecided, .. }| {
        let Some(channel) = undecided else { return true };
        let seen = presences.next().flatten();
        groups.judge(*row, name, channel.as_str(), |facts| {
            selector.matches(&DisplayFacts { presence: Some((now, seen.as_ref())), ..facts }) == Some(true)
        })
    });
    Ok(())
}
