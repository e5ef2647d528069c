//! Fetching from a store, where everything is named by its hash.

use anyhow::{Context, Result};
use beckon_proto::manifest::{MAX_BYTES, Manifest, Sha256};
use beckon_proto::store::{self, PushedConfig};
use beckon_sys::address::without_secrets;
use reqwest::StatusCode;
use reqwest::blocking::Client;
use reqwest::redirect::Policy;
use url::Url;

use super::download::{Stream, Wanted};
use super::failure::transient;
use super::{answer, http};

pub struct StoreClient {
    url: Url,
    client: Client,
}

impl StoreClient {
    pub fn new(url: &Url) -> Result<Self> {
        Ok(Self { url: url.clone(), client: http::client(Policy::default())? })
    }

    /// With the store's query, which may be what grants access.
    fn url_of(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{path}", self.url.path().trim_end_matches('/')));
        url
    }

    /// `read` returns nothing for the wrong bytes. That is transient, since an upload may be under way.
    fn get<T>(&self, path: &str, read: impl FnOnce(&[u8]) -> Option<T>) -> Result<T> {
        let fetch = || {
            let response = http::send(self.client.get(self.url_of(path)))?;
            if response.status() == StatusCode::NOT_FOUND {
                return Err(http::refusal(&response).context("it is not in the store yet"));
            }
            if response.status() != StatusCode::OK {
                return Err(http::refusal(&response));
            }
            let bytes = http::read_all(response, MAX_BYTES)?;
            let wrong =
                || transient(format_args!("it does not match its hash: {}", answer::describe(&bytes)));
            read(&bytes).ok_or_else(wrong)
        };
        fetch().with_context(|| without_secrets(&self.url))
    }

    /// The manifest as it was signed.
    pub fn manifest(&self, hash: Sha256) -> Result<Vec<u8>> {
        self.get(&store::manifest_path(hash), |json| Manifest::with_hash(json, hash).map(|_| json.to_vec()))
    }

    pub fn config(&self, pushed: &PushedConfig) -> Result<String> {
        self.get(&pushed.path(), |file| pushed.decrypt(file))
    }

    pub(super) fn open<'a>(&self, file: &Wanted<Sha256>, offset: u64) -> Result<Stream<'a>> {
        http::open(&self.client, &self.url_of(&store::file_path(file.address)), file, offset)
    }

    /// A store has no file whose name is known beforehand, so any answer but an error of the server's will do.
    pub(super) fn check(&self) -> Result<()> {
        let ask = || {
            let response = http::send(self.client.get(self.url_of("")))?;
            if response.status().is_server_error() { Err(http::refusal(&response)) } else { Ok(()) }
        };
        ask().with_context(|| without_secrets(&self.url))
    }
}
