//! The part of a schedule that the library can play.
//!
//! The CMS caches its schedule and its list of files for different times, so for hours each may name what the
//! other does not. A layout that will not build is scheduled all the same.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use beckon_proto::manifest::FileName;
use roxmltree::Node;

use super::required::{Required, bare_name};
use super::soap;

/// The player's own layout, which needs no file.
const BUILT_IN: &str = "0";

#[derive(Default)]
pub struct Playable {
    pub xml: String,
    /// The files that it names.
    pub files: Vec<FileName>,
    /// What it lacks of the CMS's, as "layout 12".
    pub left_out: Vec<String>,
}

fn is_layout(node: &Node<'_, '_>) -> bool {
    matches!(node.tag_name().name(), "layout" | "default" | "overlay") && node.has_attribute("file")
}

fn file_in<'a>(node: Node<'a, '_>) -> Option<&'a str> {
    node.text().map(str::trim).filter(|name| node.has_tag_name("file") && !name.is_empty())
}

/// The files that a layout or a lone file needs, if they are all `held`.
fn files_of(node: Node<'_, '_>, required: &Required, held: &HashSet<FileName>) -> Option<Vec<FileName>> {
    let layout = node.attribute("file").filter(|&id| is_layout(&node) && id != BUILT_IN);
    let own_file = layout.map(|id| required.layout_file(id));
    let needed = own_file.into_iter().chain(node.descendants().filter_map(file_in).map(bare_name));
    needed.map(|name| name.ok().filter(|name| held.contains(name))).collect()
}

/// The default layout of the schedule that is `playing`, if it is still whole.
fn last_default(
    playing: &str,
    required: &Required,
    held: &HashSet<FileName>,
) -> Option<(String, Vec<FileName>)> {
    let document = soap::parse(playing).ok()?;
    let default = soap::child(document.root_element(), "default")?;
    Some((document.input_text()[default.range()].into(), files_of(default, required, held)?))
}

/// Leaves out each layout, and each file of no one layout, that is not all among `held`.
pub fn playable(xml: &str, playing: &str, required: &Required, held: &HashSet<FileName>) -> Result<Playable> {
    let document = soap::parse(xml).context("Schedule")?;
    ensure!(document.root_element().has_tag_name("schedule"), "Schedule: it is not a schedule");
    let xml = document.input_text();
    let mut playable = Playable::default();
    let mut copied = 0;
    for node in document.descendants().filter(|node| !node.ancestors().skip(1).any(|outer| is_layout(&outer)))
    {
        let layout = node.attribute("file").filter(|_| is_layout(&node));
        let Some(what) = layout.map(|id| format!("layout {id}")).or(file_in(node).map(Into::into)) else {
            continue;
        };
        if let Some(files) = files_of(node, required, held) {
            playable.files.extend(files);
            continue;
        }
        playable.xml.push_str(&xml[copied..node.range().start]);
        if node.has_tag_name("default") {
            let built_in = || (format!(r#"<default file="{BUILT_IN}"/>"#), Vec::new());
            let (default, files) = last_default(playing, required, held).unwrap_or_else(built_in);
            playable.xml.push_str(&default);
            playable.files.extend(files);
        }
        copied = node.range().end;
        playable.left_out.push(what);
    }
    playable.xml.push_str(&xml[copied..]);
    playable.left_out.sort_unstable();
    playable.left_out.dedup();
    Ok(playable)
}
