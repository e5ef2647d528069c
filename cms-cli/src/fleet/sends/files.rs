//! Saving the files that a send's displays have returned.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use beckon_proto::manifest::Sha256;
use beckon_proto::{Channel, MessageId, Name, State};
use beckon_sys::files;

use super::outcome::Status;
use super::report::{Completion, SendReport};
use crate::fleet::home::Home;
use crate::fleet::observer::Task;

/// With an extension and a hash, it stays within what a file system allows.
const MAX_STEM_BYTES: usize = 200;

/// Each file is named after its display, and replaces any earlier one. A display that is done and has no file
/// has not succeeded.
pub fn save_files(home: &mut Home, report: &mut SendReport, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let progress = home.observer.begin(Task::Copying, report.outcomes.len());
    for outcome in &mut report.outcomes {
        progress.advance(1);
        if !matches!(outcome.status, Status::Known(State::Done | State::Sent)) || !outcome.is_final {
            continue;
        }
        let id = outcome.message.id;
        let encrypted = match home.registry.displays_at([outcome.message.display])?.pop() {
            Some(display) => download(home, &display.channel, id)?,
            None => None,
        };
        let Some(file) = encrypted.as_ref().and_then(|encrypted| home.cms.file_key(id).decrypt(encrypted))
        else {
            let cause = match encrypted {
                Some(_) => "its file is damaged, or is from before the CMS key changed",
                None => {
                    "the relay has no file from it; that needs screenshot.command, or `file = true` for a command"
                }
            };
            outcome.reason = Some(cause.into());
            report.completion = Completion::FellShort;
            continue;
        };
        let path = folder.join(format!("{}.{}", stem_of(&outcome.message.name), extension_of(&file)));
        let mut draft = files::draft_beside(&path)?;
        draft.write_all(&file)?;
        files::publish(draft, &path)?;
        outcome.file = Some(path);
    }
    Ok(())
}

fn download(home: &mut Home, channel: &Channel, id: MessageId) -> Result<Option<Vec<u8>>> {
    let mut file = Vec::new();
    while let Some(part) = home.relay.file_part(channel, id, file.len() as u32)? {
        file.extend(&part.data);
        if file.len() >= part.size as usize || part.data.is_empty() {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// A display may have chosen its own name, so the name must not lead out of the folder or hide its file.
fn stem_of(name: &Name) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || matches!(letter, '-' | '_' | ' ');
    let plain = name.as_str().trim_start_matches('-').replace(|letter| !is_plain(letter), "_");
    let plain = beckon_proto::text::clip(plain, MAX_STEM_BYTES);
    if plain == name.as_str() {
        return plain;
    }
    // Another name may come to the same.
    format!("{plain}~{:.8}", Sha256::of(name.as_str().as_bytes()))
}

/// None of these runs when it is opened.
fn extension_of(file: &[u8]) -> &'static str {
    match file {
        [0x89, b'P', b'N', b'G', ..] => "png",
        [0xff, 0xd8, 0xff, ..] => "jpg",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "webp",
        [0x1f, 0x8b, ..] => "gz",
        _ if std::str::from_utf8(file).is_ok() => "txt",
        _ => "bin",
    }
}
