//! Reading a selector. `not` binds most tightly, then `and`, then `or`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::expression::Selector;
use super::term::{Glob, KEYWORDS, PREFIXES, Term, ends_word};
use crate::text::parse_with_unit;

pub const MAX_BYTES: usize = 16 * 1024;
const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("at column {column}: {problem}")]
pub struct SyntaxError {
    /// In characters, from 1.
    pub column: usize,
    pub problem: String,
}

type Result<T> = std::result::Result<T, SyntaxError>;

struct Parser<'a> {
    whole: &'a str,
    rest: &'a str,
    depth: usize,
}

impl FromStr for Selector {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser { whole: text, rest: text, depth: 0 };
        if text.len() > MAX_BYTES {
            return Err(parser.error(format_args!("a selector is at most {MAX_BYTES} bytes")));
        }
        let selector = parser.any_of()?;
        match parser.rest.chars().next() {
            None => Ok(selector),
            Some(')') => Err(parser.error("this bracket was never opened")),
            Some(_) => Err(parser.error("expected `and` or `or`; put quotes around a name that has a space")),
        }
    }
}

impl<'a> Parser<'a> {
    fn error_at(&self, rest: &str, problem: impl fmt::Display) -> SyntaxError {
        let read = &self.whole[..self.whole.len() - rest.len()];
        SyntaxError { column: read.chars().count() + 1, problem: problem.to_string() }
    }

    fn error(&self, problem: impl fmt::Display) -> SyntaxError {
        self.error_at(self.rest, problem)
    }

    fn next_word(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        self.rest.split(ends_word).next().unwrap_or_default()
    }

    fn take_keyword(&mut self, keyword: &str) -> bool {
        let is_next = self.next_word().eq_ignore_ascii_case(keyword);
        if is_next {
            self.rest = &self.rest[keyword.len()..];
        }
        is_next
    }

    fn any_of(&mut self) -> Result<Selector> {
        self.list("or", Self::all_of, Selector::Or)
    }

    fn all_of(&mut self) -> Result<Selector> {
        self.list("and", Self::operand, Selector::And)
    }

    fn list(
        &mut self,
        keyword: &str,
        part: fn(&mut Self) -> Result<Selector>,
        join: fn(Vec<Selector>) -> Selector,
    ) -> Result<Selector> {
        let mut parts = vec![part(self)?];
        while self.take_keyword(keyword) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn operand(&mut self) -> Result<Selector> {
        if self.take_keyword("not") {
            return Ok(Selector::Not(Box::new(self.nested(Self::operand)?)));
        }
        let opening = self.rest;
        let Some(inside) = opening.strip_prefix('(') else { return self.term().map(Selector::Term) };
        self.rest = inside;
        let selector = self.nested(Self::any_of)?;
        match self.rest.strip_prefix(')') {
            Some(rest) => self.rest = rest,
            None if self.rest.is_empty() => {
                return Err(self.error_at(opening, "this bracket is never closed"));
            }
            None => return Err(self.error("expected `and`, `or` or a closing bracket")),
        }
        Ok(selector)
    }

    fn nested(&mut self, read: fn(&mut Self) -> Result<Selector>) -> Result<Selector> {
        if self.depth == MAX_DEPTH {
            return Err(self.error(format_args!("a selector nests at most {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let selector = read(self)?;
        self.depth -= 1;
        Ok(selector)
    }

    fn term(&mut self) -> Result<Term> {
        let word = self.next_word().to_ascii_lowercase();
        if word.is_empty() || KEYWORDS.contains(&&*word) {
            return Err(self.error("expected a group's name, or a term such as name:lobby-* or is:online"));
        }
        let prefix =
            word.split_once(':').map(|(prefix, _)| prefix).filter(|prefix| PREFIXES.contains(prefix));
        if let Some(prefix) = prefix {
            self.rest = &self.rest[prefix.len() + 1..];
        }
        let start = self.rest;
        let text = self.text()?;
        term_from(prefix, &text).map_err(|problem| self.error_at(start, problem))
    }

    /// A word, or anything between quotes. There, a backslash takes the next character as it is.
    fn text(&mut self) -> Result<String> {
        let mut characters = self.rest.chars();
        let Some(quote @ ('"' | '\'')) = characters.next() else {
            let word = self.rest.split(ends_word).next().unwrap_or_default();
            self.rest = &self.rest[word.len()..];
            return Ok(word.into());
        };
        let mut text = String::new();
        loop {
            match characters.next() {
                Some('\\') => text.extend(characters.next()),
                Some(character) if character == quote => break,
                Some(character) => text.push(character),
                None => return Err(self.error("this quote is never closed")),
            }
        }
        self.rest = characters.as_str();
        Ok(text)
    }
}

fn term_from(prefix: Option<&str>, text: &str) -> std::result::Result<Term, Box<dyn std::error::Error>> {
    Ok(match prefix {
        None => Term::Group(text.parse()?),
        Some(prefix) if text.is_empty() => Err(format!("expected something straight after {prefix}:"))?,
        Some("display") => Term::Display(text.parse()?),
        Some("name") => Term::Name(Glob::new(text)),
        Some("version") => Term::Version(Glob::new(text)),
        Some("release") => Term::Release(text.parse()?),
        Some("offline-for") => Term::OfflineFor(parse_with_unit(text)?),
        Some(_) => match &*text.to_ascii_lowercase() {
            "online" => Term::Online,
            "offline" => Term::Offline,
            "agent" => Term::Agent,
            "stock" => Term::Stock,
            _ => Err("expected online, offline, agent or stock")?,
        },
    })
}

impl Serialize for Selector {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::selector::DisplayFacts;

    #[test]
    fn a_selector_reads_back_from_its_own_text() {
        for (typed, written) in [
            (
                "north AND (menu Or 'Front door') and not(tag:a=b)",
                r#"north and (menu or "Front door") and not tag:a=b"#,
            ),
            ("a or (b and c)", "a or b and c"),
            ("not (a and not b)", "not (a and not b)"),
            (
                r#"NAME:"Shop *" or display:Bob's or "and" or "is:x" or 'a\\\"'"#,
                r#"name:"Shop *" or display:"Bob's" or "and" or "is:x" or "a\\\"""#,
            ),
            (
                " is:Online\tand offline-for:1h and version:0.? ",
                "is:online and offline-for:3600000ms and version:0.?",
            ),
        ] {
            let selector: Selector = typed.parse().unwrap();
            assert_eq!(selector.to_string(), written);
            assert_eq!(written.parse::<Selector>().unwrap(), selector);
        }
    }

    #[test]
    fn an_error_names_its_column() {
        let too_deep = format!("{}a", "(".repeat(1000));
        for (typed, column, problem) in [
            ("", 1, "expected a group"),
            ("north and", 10, "expected a group"),
            ("nörth menu", 7, "expected `and` or `or`"),
            ("a and or b", 7, "expected a group"),
            ("a and (b or c", 7, "never closed"),
            ("a)", 2, "never opened"),
            ("a or 'b", 6, "never closed"),
            ("a or is:asleep", 9, "online, offline"),
            ("name: a", 6, "straight after name:"),
            ("offline-for:5", 13, ""),
            (&too_deep, 34, "nests at most"),
        ] {
            let error = typed.parse::<Selector>().unwrap_err();
            assert!(error.column == column && error.problem.contains(problem), "{typed:?}: {error}");
        }
    }

    #[test]
    fn presence_is_needed_only_where_the_other_terms_leave_it_open() {
        let is_in = |group: &crate::Name| group.as_str() == "north";
        let display = DisplayFacts { name: "Shop-1", is_agent: true, is_in: &is_in, presence: None };
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&display);
        assert_eq!(matches("is:online and south"), Some(false));
        assert_eq!(matches("is:online or name:shop-?"), Some(true));
        assert_eq!(matches("north and not is:online"), None);
    }
}
