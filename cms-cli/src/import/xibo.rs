//! Reading the displays of a Xibo CMS through its REST API.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use beckon_host::{files, tls};
use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::row::{Row, Version, text_of};
use crate::arguments::ImportArguments;

const PAGE: usize = 200;
/// The default order has no tie-break, so pages could overlap or leave gaps.
const BY_ID: &str = "columns[0][name]=displayId&order[0][column]=0&order[0][dir]=asc";

struct Api {
    client: Client,
    base: Url,
    token: String,
}

pub fn fetch(arguments: &ImportArguments, version: &mut Option<Version>) -> Result<Vec<Row>> {
    let api = Api::sign_in(arguments)?;
    if version.is_none() {
        let about = api.get("about").context("cannot learn the CMS's version; give --cms-version")?;
        *version = Some(Version::parse(&text_of(&about["version"]))?);
    }
    let mut displays = api.all(&format!("display?embed=displaygroups&{BY_ID}"), "displayId")?;
    let (mut inherited, mut names) = (HashMap::new(), HashMap::<_, usize>::new());
    let mut rows = Vec::new();
    for (id, display) in &mut displays {
        let shared = display["displayGroups"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|group| text_of(&group["isDisplaySpecific"]) != "1");
        let mut groups: Vec<_> = shared.cloned().collect();
        // Displays in the same groups inherit the same ones, so one of them is asked about for all.
        let direct: Vec<_> = groups.iter().map(|group| text_of(&group["displayGroupId"])).collect();
        if !direct.is_empty() && !inherited.contains_key(&direct) {
            inherited.insert(
                direct.clone(),
                api.all(&format!("displaygroup?nestedDisplayId={id}"), "displayGroupId")?,
            );
        }
        groups.extend(inherited.get(&direct).into_iter().flatten().map(|(_, group)| group.clone()));
        groups.sort_by_key(|group| text_of(&group["displayGroup"]));
        groups.dedup_by_key(|group| text_of(&group["displayGroup"]));
        display["displayGroups"] = groups.into();
        // Xibo lets displays share a name. The oldest keeps it.
        let name = text_of(&display["display"]);
        if std::mem::replace(names.entry(name.trim().to_ascii_lowercase()).or_default(), 1) > 0 {
            display["display"] = format!("{} ({id})", name.trim()).into();
        }
        rows.push(Row::from_json(format!("display {id}"), display));
    }
    Ok(rows)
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
    match response.status() {
        StatusCode::OK => {
            serde_json::from_reader(std::io::BufReader::new(std::io::Read::take(response, super::MAX_BYTES)))
                .context("its answer is not JSON; is that the CMS's address?")
        }
        status @ (StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            bail!(
                "it answered {status}; check the application's id and secret, its client-credentials grant, and its scope"
            )
        }
        status => bail!("it answered {status}; is that the CMS's address?"),
    }
}
