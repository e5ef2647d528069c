//! Names that a display with a FAT memory card could not keep.

use std::collections::HashMap;

use anyhow::{Result, bail};
use beckon_proto::manifest::{FILE_NAME, FileName};
use icu_normalizer::ComposingNormalizerBorrowed;

const FORBIDDEN: [char; 7] = ['"', '*', ':', '<', '>', '?', '|'];
const DEVICES: [&str; 4] = ["con", "prn", "aux", "nul"];

/// Fails at the first name that FAT does not allow, or takes for another.
pub fn check_names(names: &[FileName]) -> Result<()> {
    let mut spellings = HashMap::from([(FILE_NAME.to_owned(), FILE_NAME)]);
    let mut checked_folder = None;
    for name in names {
        let folder = name.folders().last();
        let new_folders = name.folders().filter(|_| folder != checked_folder);
        for path in new_folders.chain([name.as_str()]) {
            let folded = ComposingNormalizerBorrowed::new_nfc().normalize(path).to_lowercase();
            if let Some(flaw) = flaw(folded.rsplit('/').next().unwrap_or_default()) {
                bail!("\"{path}\" {flaw}, which a FAT memory card does not allow; rename it");
            }
            let first = *spellings.entry(folded).or_insert(path);
            if first != path {
                bail!("\"{first}\" and \"{path}\" would be one name on a FAT memory card; rename one");
            }
        }
        checked_folder = folder;
    }
    Ok(())
}

/// `part` is in lower case.
fn flaw(part: &str) -> Option<String> {
    let stem = part.split('.').next().unwrap_or_default();
    let is_port =
        matches!(stem.as_bytes(), [b'c', b'o', b'm', b'1'..=b'9'] | [b'l', b'p', b't', b'1'..=b'9']);
    if let Some(character) = part.chars().find(|character| FORBIDDEN.contains(character)) {
        Some(format!("holds the character {character}"))
    } else if part.ends_with(['.', ' ']) {
        Some("ends in a dot or a space".into())
    } else if is_port || DEVICES.contains(&stem) {
        Some("is named like a device".into())
    } else {
        None
    }
}
