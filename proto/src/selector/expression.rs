//! Terms joined by `and`, `or` and `not`.

use std::fmt;

use super::term::{DisplayFacts, Term};

/// Its text reads back as a selector that matches the same displays. `And` and `Or` are never empty.
#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    Term(Term),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
}

impl Selector {
    /// Nothing, if it turns on the display's presence, and that is not given.
    pub fn matches(&self, display: &DisplayFacts<'_>) -> Option<bool> {
        match self {
            Self::Term(term) => term.holds_for(display),
            Self::Not(inner) => inner.matches(display).map(|matches| !matches),
            Self::And(parts) => decide(parts, false, display),
            Self::Or(parts) => decide(parts, true, display),
        }
    }

    pub fn terms(&self) -> Vec<&Term> {
        match self {
            Self::Term(term) => vec![term],
            Self::Not(inner) => inner.terms(),
            Self::And(parts) | Self::Or(parts) => parts.iter().flat_map(Self::terms).collect(),
        }
    }

    pub fn terms_mut(&mut self) -> Vec<&mut Term> {
        match self {
            Self::Term(term) => vec![term],
            Self::Not(inner) => inner.terms_mut(),
            Self::And(parts) | Self::Or(parts) => parts.iter_mut().flat_map(Self::terms_mut).collect(),
        }
    }

    /// The higher, the more tightly it binds.
    fn precedence(&self) -> u8 {
        match self {
            Self::Or(_) => 0,
            Self::And(_) => 1,
            Self::Not(_) | Self::Term(_) => 2,
        }
    }

    fn write_part(&self, f: &mut fmt::Formatter<'_>, part: &Self) -> fmt::Result {
        if part.precedence() < self.precedence() { write!(f, "({part})") } else { write!(f, "{part}") }
    }
}

/// One part that comes to `decisive` settles it, whatever is unknown about the rest.
fn decide(parts: &[Selector], decisive: bool, display: &DisplayFacts<'_>) -> Option<bool> {
    let mut outcome = Some(!decisive);
    for part in parts {
        match part.matches(display) {
            Some(value) if value == decisive => return Some(decisive),
            Some(_) => {}
            None => outcome = None,
        }
    }
    outcome
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (parts, word) = match self {
            Self::Term(term) => return term.fmt(f),
            Self::Not(inner) => {
                f.write_str("not ")?;
                return self.write_part(f, inner);
            }
            Self::And(parts) => (parts, " and "),
            Self::Or(parts) => (parts, " or "),
        };
        for (index, part) in parts.iter().enumerate() {
            if index > 0 {
                f.write_str(word)?;
            }
            self.write_part(f, part)?;
        }
        Ok(())
    }
}
