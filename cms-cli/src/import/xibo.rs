//! Reading the displays of a Xibo CMS through its REST API.

use std::collections::{BTreeMap, HashSet};
use std::io::{BufReader, Read};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use beckon_proto::text::clip;
use beckon_sys::{files, tls};
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;
use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::row::{CmsVersion, SourceRow, text_of};
use crate::arguments::ImportArguments;
use crate::names::normalised;

const PAGE: usize = 200;
const REQUESTS_AT_ONCE: usize = 4;
/// The default order has no tie-break, so pages could overlap or leave gaps.
const BY_ID: &str = "columns[0][name]=displayId&order[0][column]=0&order[0][dir]=asc";

struct Api {
    client: Client,
    base: Url,
    token: String,
}

pub fn fetch(arguments: &ImportArguments, version: &mut Option<CmsVersion>) -> Result<Vec<SourceRow>> {
    let api = Api::sign_in(arguments)?;
    if version.is_none() {
        *version = Some(api.version().context("cannot learn the CMS's version; give --cms-version")?);
    }
    let mut displays = api.all(&format!("display?embed=displaygroups&{BY_ID}"), "displayId")?;
    let askers = ThreadPoolBuilder::new().num_threads(REQUESTS_AT_ONCE).build()?;
    askers.install(|| {
        displays.par_iter_mut().try_for_each(|(id, display)| add_inherited_groups(&api, *id, display))
    })?;
    let (mut names, mut rows) = (HashSet::new(), Vec::new());
    for (id, display) in &mut displays {
        // Xibo lets displays share a name. The oldest keeps it.
        let name = text_of(&display["display"]);
        if name.parse().is_ok_and(|name| !names.insert(normalised(&name).as_str().to_ascii_lowercase())) {
            display["display"] = format!("{} ({id})", name.trim()).into();
        }
        rows.push(SourceRow::from_json(format!("display {id}"), display));
    }
    Ok(rows)
}

/// A display's own group can be nested in a shared one, so no display's answer holds for another.
fn add_inherited_groups(api: &Api, id: i64, display: &mut Value) -> Result<()> {
    let inherited = api.all(&format!("displaygroup?nestedDisplayId={id}"), "displayGroupId")?;
    let mut groups = display["displayGroups"].as_array().cloned().unwrap_or_default();
    groups.extend(inherited.into_values());
    groups.retain(|group| text_of(&group["isDisplaySpecific"]) != "1");
    groups.sort_by_key(|group| text_of(&group["displayGroup"]));
    groups.dedup_by_key(|group| text_of(&group["displayGroup"]));
    display["displayGroups"] = groups.into();
    Ok(())
}

impl Api {
    fn sign_in(arguments: &ImportArguments) -> Result<Self> {
        let id = arguments.client_id.as_deref().context("a Xibo CMS needs --client-id")?;
        let secret = arguments
            .client_secret_file
            .as_deref()
            .map(files::read_text)
            .transpose()?
            .or_else(|| std::env::var("XIBO_CLIENT_SECRET").ok());
        let secret = secret.context("a Xibo CMS needs --client-secret-file, or XIBO_CLIENT_SECRET")?;
        let base =
            Url::parse(&format!("{}/api/", arguments.source.trim_end_matches('/').trim_end_matches("/api")))?;
        let client = Client::builder().tls_backend_preconfigured(tls::client_config(&base)?);
        let client =
            client.redirect(reqwest::redirect::Policy::none()).timeout(Duration::from_secs(120)).build()?;
        let fields =
            [("grant_type", "client_credentials"), ("client_id", id), ("client_secret", secret.trim())];
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = client
            .post(base.join("authorize/access_token")?)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let token =
            text_of(&answer(request.body(form)).context("cannot sign in to the CMS")?["access_token"]);
        Ok(Self { client, base, token })
    }

    /// From 4.5 on it is outside the API.
    fn version(&self) -> Result<CmsVersion> {
        let about =
            self.get("about").or_else(|_| answer(self.client.get(self.base.join("../about/config")?)))?;
        CmsVersion::parse(&text_of(&about["version"]))
    }

    fn get(&self, path: &str) -> Result<Value> {
        answer(self.client.get(self.base.join(path)?).bearer_auth(&self.token))
    }

    /// Every page, by the field `id`. A CMS may give less than was asked for, so only an empty page is the end.
    fn all(&self, path: &str, id: &str) -> Result<BTreeMap<i64, Value>> {
        let (mut items, mut start) = (BTreeMap::new(), 0);
        loop {
            let page = self
                .get(&format!("{path}&start={start}&length={PAGE}"))
                .context("cannot read from the CMS")?;
            let Value::Array(page) = page else { bail!("the CMS did not answer with a list") };
            if page.is_empty() {
                return Ok(items);
            }
            let known = items.len();
            start += page.len();
            for item in page {
                items.insert(
                    text_of(&item[id])
                        .parse()
                        .with_context(|| format!("the CMS gave an item with no {id}"))?,
                    item,
                );
            }
            ensure!(
                items.len() > known || start < 2 * known + PAGE,
                "the CMS gives the same page again and again"
            );
        }
    }
}

fn answer(request: RequestBuilder) -> Result<Value> {
    let response = request.send().map_err(reqwest::Error::without_url)?;
    let status = response.status();
    let json = serde_json::from_reader::<_, Value>(BufReader::new(response.take(super::MAX_BYTES)));
    let advice = match status {
        StatusCode::OK => return json.context("its answer is not JSON; is that the CMS's address?"),
        StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            "; check the application's id and secret, its client-credentials grant, and its scope"
        }
        StatusCode::UNPROCESSABLE_ENTITY => "",
        _ => "; is that the CMS's address?",
    };
    let json = json.unwrap_or_default();
    let message = json["message"].as_str().or(json["error"]["message"].as_str());
    let reason = message.map(|message| format!(" ({})", clip(message.into(), 300))).unwrap_or_default();
    bail!("it answered {status}{reason}{advice}")
}
