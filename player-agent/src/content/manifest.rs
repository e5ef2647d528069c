//! Collecting what `beckon publish` listed, from any web server.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use beckon_proto::keys::VerifyingKey;
use beckon_proto::manifest::{FILE_NAME, File, FileName, MAX_BYTES, Manifest};
use beckon_proto::rotation::Trust;
use beckon_sys::address::without_secrets;
use reqwest::StatusCode;
use reqwest::blocking::Client;
use reqwest::header::{CACHE_CONTROL, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use reqwest::redirect::Policy;
use serde::{Deserialize, Serialize};
use url::Url;

use super::download::{Digest, Wanted};
use super::failure::{may_pass, passing};
use super::library::Library;
use super::update::Update;
use super::{answer, http};
use crate::device::Request;
use beckon_link::error::Kind;

pub struct Publisher {
    url: Url,
    /// The name of the library's note. Versions count only within one address and one CMS.
    note: String,
}

/// The manifest that the library holds.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Held {
    version: u64,
    etag: Option<String>,
    last_modified: Option<String>,
}

impl Publisher {
    /// `url` is that of the manifest or, if it ends in a slash, of its folder.
    pub fn new(url: &Url, first_cms_key: VerifyingKey) -> Result<Self> {
        let mut url = url.clone();
        if url.path().ends_with('/') {
            url.set_path(&format!("{}{FILE_NAME}", url.path()));
        }
        Ok(Self { note: format!("{first_cms_key} {}", without_secrets(&url)), url })
    }

    pub(super) fn version_in(&self, library: &Library) -> Result<Option<u64>> {
        Ok(library.note::<Held>(&self.note)?.map(|held| held.version))
    }

    pub(super) fn collect(&self, library: &Library, request: &Request) -> Result<()> {
        let least_version = request.least_version;
        let (client, index) = (http::client(Policy::default())?, FILE_NAME.parse::<FileName>()?);
        let (mut update, held) =
            (Update::begin(library)?, library.note::<Held>(&self.note)?.unwrap_or_default());
        let local = update.token_of(&index).and_then(|_| std::fs::read(library.path_of(&index)).ok());
        let local = local.filter(|json| {
            Manifest::unverified(json).is_ok_and(|local| local.version == held.version)
                && Some(held.version) >= least_version
        });
        let fetched = self.fetch_manifest(&client, &held, local).and_then(|(json, validators)| {
            // Half an upload is no manifest, and may be one in a moment.
            let manifest = verify(&json, request.trust.as_ref())?;
            match (manifest.version, least_version) {
                (found, Some(least)) if found < least => {
                    Err(passing(format_args!("it has version {found}, and not yet {least}")))
                }
                (found, _) if found < held.version => Err(passing(format_args!(
                    "it has version {found}, which is older than the display's {}",
                    held.version
                ))),
                (version, _) => Ok((json, manifest, Held { version, ..validators })),
            }
        });
        let (json, Manifest { files, series, .. }, held) =
            fetched.with_context(|| without_secrets(&self.url))?;

        let wanted = |File { name, size, sha256 }| Wanted {
            name,
            size,
            digest: Digest::Sha256(sha256.to_string()),
            address: (),
        };
        let files: Vec<_> = files.into_iter().map(wanted).collect();
        update.keep(&index);
        update.fetch(
            &files,
            |file, offset| http::open(&client, &self.url_of(file), file, offset),
            |_| false,
        )?;
        update.publish(&index, &json, Duration::ZERO, &HashSet::new())?;
        library.set_note(&self.note, &held)?;
        ensure!(
            request.series.is_none() || request.series == series,
            "{} was not published from the folder that was named",
            without_secrets(&self.url)
        );
        Ok(())
    }

    pub(super) fn check(&self, trust: Option<&Trust>) -> Result<()> {
        let fetched = self.fetch_manifest(&http::client(Policy::default())?, &Held::default(), None);
        fetched
            .and_then(|(json, _)| verify(&json, trust))
            .map(drop)
            .with_context(|| without_secrets(&self.url))
    }

    /// With a `local` copy, asks only for a change.
    fn fetch_manifest(
        &self,
        client: &Client,
        held: &Held,
        local: Option<Vec<u8>>,
    ) -> Result<(Vec<u8>, Held)> {
        let mut request = client.get(self.url.clone()).header(CACHE_CONTROL, "no-cache");
        let condition = held.etag.as_ref().map(|etag| (IF_NONE_MATCH, etag));
        if let Some((name, value)) =
            condition.or(held.last_modified.as_ref().map(|date| (IF_MODIFIED_SINCE, date)))
            && local.is_some()
        {
            request = request.header(name, value);
        }
        let response = http::send(request)?;
        match (response.status(), local) {
            (StatusCode::NOT_MODIFIED, Some(json)) => Ok((json, held.clone())),
            (StatusCode::OK, _) => {
                let [etag, last_modified] =
                    [ETAG, LAST_MODIFIED].map(|name| http::header(&response, name).map(Into::into));
                Ok((http::read_all(response, MAX_BYTES)?, Held { version: 0, etag, last_modified }))
            }
            _ => Err(http::refusal(&response)),
        }
    }

    /// Beside the manifest, and with its query if it has one. Otherwise the hash gets past a stale cache.
    fn url_of(&self, file: &Wanted<()>) -> Url {
        let mut url = self.url.clone();
        // Some stores read a bare plus sign as a space.
        let encode = |part: &str| {
            url::form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>().replace('+', "%20")
        };
        let folder = self.url.path().rsplit_once('/').map_or("", |(folder, _)| folder);
        url.set_path(&format!(
            "{folder}/{}",
            file.name.as_str().split('/').map(encode).collect::<Vec<_>>().join("/")
        ));
        if url.query().is_none() {
            url.set_query(Some(&format!("v={}", &file.token()[..16])));
        }
        url
    }
}

fn verify(json: &[u8], trust: Option<&Trust>) -> Result<Manifest> {
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(passing(format_args!("in place of a manifest, it sent {}", answer::describe(json))));
    }
    let kind = if Manifest::unverified(json).is_ok() { Kind::BadKey } else { Kind::Other };
    Manifest::verify_with(json, trust.context("a manifest needs a fleet")?)
        .map_err(|error| may_pass(kind.because(error)))
}
