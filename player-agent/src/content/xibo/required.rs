//! The list of what a display should have.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use beckon_proto::manifest::FileName;
use roxmltree::Node;
use serde_json::Value;
use url::Url;

use super::soap;
use crate::content::download::{Digest, Wanted};

/// The library's index. No file from the CMS may have this name.
pub const SCHEDULE: &str = "schedule.xml";

pub struct Address {
    /// `media`, `layout` or `dependency`.
    pub kind: String,
    /// Text, since a dependency's may be a name. A media id may be negative.
    pub id: String,
    /// A dependency's id is unique only within this.
    pub file_type: String,
    pub link: Option<Url>,
}

/// A widget's HTML.
pub struct Resource {
    pub name: FileName,
    pub id: String,
    pub layout: String,
    pub region: String,
    pub media: String,
    pub updated: String,
}

/// A widget's data.
#[derive(Clone)]
pub struct Widget {
    pub name: FileName,
    pub id: String,
    pub interval: Duration,
}

#[derive(Default)]
pub struct Required {
    pub files: Vec<Wanted<Address>>,
    pub resources: Vec<Resource>,
    pub widgets: Vec<Widget>,
    pub purged: HashSet<FileName>,
    /// Why each entry that is left out makes no sense.
    pub flaws: Vec<anyhow::Error>,
}

pub fn bare_name(name: &str) -> Result<FileName> {
    ensure!(!name.contains('/') && name != SCHEDULE, "the CMS names a file {name:?}, which is not allowed");
    Ok(name.parse()?)
}

fn link(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

impl Required {
    /// Goes by what each entry says, since the CMS may serve a list that it made for another version.
    pub fn parse(xml: &str) -> Result<Self> {
        let document = soap::parse(xml)?;
        let mut required = Self::default();
        let mut seen = HashSet::new();
        ensure!(document.root_element().has_tag_name("files"), "it is not a list of files");
        for node in document.descendants() {
            let field = |name| node.attribute(name).unwrap_or_default();
            let kind = field("type");
            let id = field("id");
            match node.tag_name().name() {
                // The list is for the whole CMS, so an odd name in it is not our concern.
                "item" => required.purged.extend(bare_name(field("storedAs")).ok()),
                "file" if seen.insert((kind, id, field("fileType"))) => {
                    let added = required.add(node).with_context(|| format!("{kind} {id}"));
                    required.flaws.extend(added.err());
                }
                _ => {}
            }
        }
        Ok(required)
    }

    fn add(&mut self, node: Node<'_, '_>) -> Result<()> {
        let field = |name| node.attribute(name).unwrap_or_default();
        let id = field("id");
        match field("type") {
            "media" | "layout" | "dependency" => self.files.push(file(node)?),
            "resource" => self.resources.push(Resource {
                name: bare_name(&format!("{}.htm", field("mediaid")))?,
                id: id.into(),
                layout: field("layoutid").into(),
                region: field("regionid").into(),
                media: field("mediaid").into(),
                updated: field("updated").into(),
            }),
            "widget" => self.widgets.push(Widget {
                name: bare_name(&format!("{id}.json"))?,
                id: id.into(),
                interval: Duration::from_mins(field("updateInterval").parse::<u32>().unwrap_or(0).into()),
            }),
            _ => {}
        }
        Ok(())
    }

    /// The name of a layout's own file, whether or not it is required.
    pub fn layout_file(&self, id: &str) -> Result<FileName> {
        let listed = self.files.iter().find(|file| file.address.kind == "layout" && file.address.id == id);
        listed.map_or_else(|| bare_name(&format!("{id}.xlf")), |file| Ok(file.name.clone()))
    }

    /// Adds the media that a widget's data brings with it.
    pub fn add_files_of(&mut self, data: &[u8]) -> Result<()> {
        let data: Value = serde_json::from_slice(data).context("a widget's data is not JSON")?;
        for entry in data["files"].as_array().into_iter().flatten() {
            let text = |name: &str| entry[name].as_str().map_or_else(|| entry[name].to_string(), Into::into);
            self.files.push(Wanted {
                name: bare_name(&text("saveAs"))?,
                size: text("size").parse().context("a widget's file has no size")?,
                digest: Digest::Md5(text("md5").to_lowercase()),
                address: Address {
                    kind: "media".into(),
                    id: text("id"),
                    file_type: String::new(),
                    link: link(&text("path")),
                },
            });
        }
        Ok(())
    }
}

fn file(node: Node<'_, '_>) -> Result<Wanted<Address>> {
    let field = |name| node.attribute(name).unwrap_or_default();
    let name = match (field("saveAs"), field("type")) {
        ("", "layout") => &format!("{}.xlf", field("id")),
        ("", _) => field("path"),
        (name, _) => name,
    };
    let link = link(field("path")).filter(|_| field("download") == "http");
    Ok(Wanted {
        name: bare_name(name)?,
        size: field("size").parse().context("it has no size")?,
        digest: Digest::Md5(field("md5").to_lowercase()),
        address: Address {
            kind: field("type").into(),
            id: field("id").into(),
            file_type: field("fileType").into(),
            link,
        },
    })
}
