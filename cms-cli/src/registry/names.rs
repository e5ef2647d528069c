//! When two names are the same, and what a display is called if its name is taken.

use anyhow::{Result, bail};
use beckon_proto::Name;
use beckon_proto::invite::Join;
use beckon_proto::text::MAX_SHORT_CHARS;
use icu_normalizer::ComposingNormalizerBorrowed;

/// A soft hyphen, a zero-width space, a word joiner and a byte-order mark.
const INVISIBLE: [char; 4] = ['\u{ad}', '\u{200b}', '\u{2060}', '\u{feff}'];

/// With accents composed, any run of spaces as one plain space, and no invisible characters.
pub fn normalised(name: &Name) -> Name {
    let visible = name.as_str().replace(INVISIBLE, "");
    let spaced = visible.split_whitespace().collect::<Vec<_>>().join(" ");
    ComposingNormalizerBorrowed::new_nfc().normalize(&spaced).parse().unwrap_or_else(|_| name.clone())
}

/// Two names clash if this is the same for both. The registry's `COLLATE NOCASE` also folds only ASCII.
pub fn folded(name: &Name) -> String {
    normalised(name).as_str().to_ascii_lowercase()
}

/// The `wanted` name or, if that is taken, `wanted-` and as many hex digits of the display's `id` as it takes.
///
/// The relay and a joining agent each work out the first such name for themselves, by [`Join::other_name`].
pub(super) fn first_free(wanted: &Name, id: &[u8], is_taken: impl Fn(&Name) -> Result<bool>) -> Result<Name> {
    if !is_taken(wanted)? {
        return Ok(wanted.clone());
    }
    let digits = hex::encode(id);
    let stem: String = wanted.as_str().chars().take(MAX_SHORT_CHARS - 1 - digits.len()).collect();
    for length in Join::USUAL_DIGITS..=digits.len() {
        let name = format!("{stem}-{}", &digits[..length]).parse()?;
        if !is_taken(&name)? {
            return Ok(name);
        }
    }
    bail!("the name {wanted} is taken, with each of its suffixes too; rename the display {stem}-{digits}")
}

#[cfg(test)]
mod tests {
    use beckon_proto::invite::Invite;
    use beckon_proto::keys::{OpeningKey, SigningKey};

    use super::*;

    #[test]
    fn a_join_gets_the_names_that_the_relay_and_the_agent_work_out() {
        let rng = &mut rand::rng();
        let identity = SigningKey::generate(rng).verifying_key();
        let sealing_key = OpeningKey::generate(rng).sealing_key();
        let invite = Invite::generate(String::new(), identity, rng);
        for wanted in ["kiosk".to_owned(), "é".repeat(MAX_SHORT_CHARS)] {
            let join = invite.join(wanted.parse().unwrap(), identity, sealing_key.clone());
            let mut taken = Vec::new();
            let usual = join.other_name(Join::USUAL_DIGITS);
            for expected in [join.name.clone(), usual, join.other_name(Join::USUAL_DIGITS + 1)] {
                let name = first_free(&join.name, &identity.0, |name| Ok(taken.contains(name))).unwrap();
                assert_eq!(name, expected);
                taken.push(name);
            }
        }
    }
}
