//! Matching text as people type it: in any order of words, in any letter case, and with or without accents.

use icu_normalizer::DecomposingNormalizerBorrowed;
use serde::{Deserialize, Serialize};

/// In lower case, and without accents.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let mut folded = String::with_capacity(text.len());
    let decomposed = DecomposingNormalizerBorrowed::new_nfkd().normalize(text);
    for letter in decomposed.chars().flat_map(char::to_lowercase) {
        match letter {
            '\u{300}'..='\u{36f}' => {}
            // Unicode does not take these apart.
            'ø' => folded.push('o'),
            'ł' => folded.push('l'),
            'đ' | 'ð' => folded.push('d'),
            'ı' => folded.push('i'),
            'ς' => folded.push('σ'),
            'æ' => folded.push_str("ae"),
            'œ' => folded.push_str("oe"),
            'ß' => folded.push_str("ss"),
            _ => folded.push(letter),
        }
    }
    folded
}

/// What was typed into a search box, folded. An empty search matches everything.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Search(String);

impl Search {
    pub fn new(text: Option<&str>) -> Self {
        Self(fold(text.unwrap_or_default().trim()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether each word is in at least one of these names.
    pub fn matches_words<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> bool {
        let names: Vec<_> = names.into_iter().map(fold).collect();
        self.0.split_whitespace().all(|word| names.iter().any(|name| name.contains(word)))
    }

    /// For a channel or an address. Nearly any short number is in those, so the words are not taken singly.
    pub fn is_part_of(&self, text: &str) -> bool {
        fold(text).contains(&self.0)
    }

    pub fn may_be_part_of_an_address(&self) -> bool {
        self.0.chars().all(|letter| letter.is_ascii_hexdigit() || ".:[]".contains(letter))
    }

    pub fn is_start_of(&self, id: &str) -> bool {
        id.starts_with(&self.0)
    }

    pub fn matches_display(&self, channel: &str, name: Option<&str>, groups: &[String]) -> bool {
        self.is_part_of(channel) || self.matches_words(groups.iter().map(String::as_str).chain(name))
    }
}
