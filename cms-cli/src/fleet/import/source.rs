//! Where an import's rows come from.

use std::io::Read;

use anyhow::{Context, Result};
use beckon_sys::files;

use super::cms_version::CmsVersion;
use super::row::{MAX_SOURCE_BYTES, SourceRow};
use super::xibo::{XiboApi, XiboLogin};
use super::{json, sheet};

pub enum ImportSource {
    /// CSV or JSON. `name` is for errors.
    Document {
        name: String,
        reader: Box<dyn Read>,
    },
    Xibo(XiboLogin),
}

pub struct Listing {
    pub rows: Vec<SourceRow>,
    pub cms_version: Option<CmsVersion>,
}

impl ImportSource {
    pub(super) fn read(self, cms_version: Option<CmsVersion>) -> Result<Listing> {
        match self {
            Self::Document { name, reader } => {
                let rows = read_document(reader).with_context(|| format!("cannot import {name}"))?;
                Ok(Listing { rows, cms_version })
            }
            Self::Xibo(login) => {
                let api = XiboApi::sign_in(&login)?;
                let version = match cms_version {
                    Some(version) => version,
                    None => api.version().context("cannot learn the CMS's version; give --cms-version")?,
                };
                Ok(Listing { rows: api.displays()?, cms_version: Some(version) })
            }
        }
    }
}

fn read_document(reader: impl Read) -> Result<Vec<SourceRow>> {
    let text = files::decode(reader, MAX_SOURCE_BYTES)?;
    if !text.trim_start().starts_with(['[', '{']) {
        return sheet::read(&text);
    }
    match json::read(&text) {
        Ok(rows) => Ok(rows),
        // A sheet's title may begin with a bracket too.
        Err(json_error) => sheet::read(&text).map_err(|_| json_error),
    }
}
