//! One spelling for names that look the same.

use beckon_proto::Name;
use icu_normalizer::ComposingNormalizerBorrowed;

/// A soft hyphen, a zero-width space, a word joiner and a byte-order mark.
const INVISIBLE: [char; 4] = ['\u{ad}', '\u{200b}', '\u{2060}', '\u{feff}'];

/// With accents composed, any run of spaces as one plain space, and no invisible characters.
pub fn normalised(name: &Name) -> Name {
    let visible = name.as_str().replace(INVISIBLE, "");
    let spaced = visible.split_whitespace().collect::<Vec<_>>().join(" ");
    ComposingNormalizerBorrowed::new_nfc().normalize(&spaced).parse().unwrap_or_else(|_| name.clone())
}
