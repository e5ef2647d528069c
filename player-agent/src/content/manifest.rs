//! Collecting what `beckon publish` listed, from any web server.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use beckon_link::error::ErrorKind;
use beckon_proto::keys::VerifyingKey;
use beckon_proto::manifest::{FILE_NAME, FileName, MAX_BYTES, Manifest, Sha256};
use beckon_proto::rotation::Trust;
use beckon_sys::address::without_secrets;
use reqwest::StatusCode;
use reqwest::blocking::Client;
use reqwest::header::{CACHE_CONTROL, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use reqwest::redirect::Policy;
use serde::{Deserialize, Serialize};
use url::Url;

use super::download::Wanted;
use super::failure::{mark_transient, transient};
use super::library::Library;
use super::update::Update;
use super::{answer, http};
use crate::device::CollectRequest;

pub struct ManifestSource {
    url: Url,
    /// The name of the library's note. Versions count only within one address and one CMS.
    note: String,
}

/// The manifest that the library holds.
#[derive(Clone, Default, Serialize, Deserialize)]
struct HeldManifest {
    version: u64,
    etag: Option<String>,
    last_modified: Option<String>,
}

impl ManifestSource {
    /// `url` is that of the manifest or, if it ends in a slash, of its folder.
    pub fn new(url: &Url, first_cms_key: VerifyingKey) -> Result<Self> {
        let mut url = url.clone();
        if url.path().ends_with('/') {
            url.set_path(&format!("{}{FILE_NAME}", url.path()));
        }
        Ok(Self { note: format!("{first_cms_key} {}", without_secrets(&url)), url })
    }

    pub(super) fn version_in(&self, library: &Library) -> Result<Option<u64>> {
        Ok(library.note::<HeldManifest>(&self.note)?.map(|held| held.version))
    }

    pub(super) fn collect(&self, library: &Library, request: &CollectRequest) -> Result<()> {
        let client = http::client(Policy::default())?;
        let index: FileName = FILE_NAME.parse()?;
        let mut update = Update::begin(library)?;
        let held: HeldManifest = library.note(&self.note)?.unwrap_or_default();
        let mut local = None;
        if update.token_of(&index).is_some()
            && request.least_version.is_none_or(|least| held.version >= least)
            && let Ok(json) = std::fs::read(library.path_of(&index))
            && Manifest::unverified(&json).is_ok_and(|manifest| manifest.version == held.version)
        {
            local = Some(json);
        }
        let address = || without_secrets(&self.url);
        let (json, validators) = self.fetch_manifest(&client, &held, local).with_context(address)?;
        let manifest = verify(&json, request.trust.as_ref()).with_context(address)?;
        let Manifest { version, files, series, .. } = manifest;
        check_version(version, request.least_version, held.version).with_context(address)?;

        let files: Vec<_> = files.into_iter().map(Wanted::from).collect();
        update.keep(&index);
        update.fetch(
            &files,
            |file, offset| http::open(&client, &self.url_of(file), file, offset),
            |_| false,
        )?;
        update.publish(&index, &json, Duration::ZERO, &HashSet::new())?;
        library.set_note(&self.note, &HeldManifest { version, ..validators })?;
        ensure!(
            request.series.is_none() || request.series == series,
            "{} was not published from the folder that was named",
            without_secrets(&self.url)
        );
        Ok(())
    }

    pub(super) fn check(&self, trust: Option<&Trust>) -> Result<()> {
        let fetched = self.fetch_manifest(&http::client(Policy::default())?, &HeldManifest::default(), None);
        fetched
            .and_then(|(json, _)| verify(&json, trust))
            .map(drop)
            .with_context(|| without_secrets(&self.url))
    }

    /// With a `local` copy, asks only for a change.
    fn fetch_manifest(
        &self,
        client: &Client,
        held: &HeldManifest,
        local: Option<Vec<u8>>,
    ) -> Result<(Vec<u8>, HeldManifest)> {
        let mut request = client.get(self.url.clone()).header(CACHE_CONTROL, "no-cache");
        if local.is_some() {
            if let Some(etag) = &held.etag {
                request = request.header(IF_NONE_MATCH, etag);
            } else if let Some(date) = &held.last_modified {
                request = request.header(IF_MODIFIED_SINCE, date);
            }
        }
        let response = http::send(request)?;
        match (response.status(), local) {
            (StatusCode::NOT_MODIFIED, Some(json)) => Ok((json, held.clone())),
            (StatusCode::OK, _) => {
                let [etag, last_modified] =
                    [ETAG, LAST_MODIFIED].map(|name| http::header(&response, name).map(Into::into));
                Ok((http::read_all(response, MAX_BYTES)?, HeldManifest { version: 0, etag, last_modified }))
            }
            _ => Err(http::refusal(&response)),
        }
    }

    /// Beside the manifest, and with its query if it has one. Otherwise the hash gets past a stale cache.
    fn url_of(&self, file: &Wanted<Sha256>) -> Url {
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

/// An old version is a transient failure, since a cache may be behind.
fn check_version(found: u64, least: Option<u64>, held: u64) -> Result<()> {
    if let Some(least) = least
        && found < least
    {
        return Err(transient(format_args!("it has version {found}, and not yet {least}")));
    }
    if found < held {
        return Err(transient(format_args!(
            "it has version {found}, which is older than the display's {held}"
        )));
    }
    Ok(())
}

/// Its failures are transient: half an upload is no manifest, and may be one in a moment.
fn verify(json: &[u8], trust: Option<&Trust>) -> Result<Manifest> {
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(transient(format_args!("in place of a manifest, it sent {}", answer::describe(json))));
    }
    let kind = if Manifest::unverified(json).is_ok() { ErrorKind::BadKey } else { ErrorKind::Other };
    Manifest::verify_with(json, trust.context("a manifest needs a fleet")?)
        .map_err(|error| mark_transient(kind.because(error)))
}
