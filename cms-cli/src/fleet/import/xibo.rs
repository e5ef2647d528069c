//! Reading the displays of a Xibo CMS through its REST API.

use std::collections::{BTreeMap, HashSet};
use std::io::{BufReader, Read};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use beckon_proto::text::clip;
use beckon_sys::tls;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;
use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::cms_version::CmsVersion;
use super::json::{self, is_shared_group, text_of};
use super::row::{MAX_SOURCE_BYTES, SourceRow};
use crate::fleet::config::SecretSource;
use crate::registry::names::folded;

const PAGE: usize = 200;
const REQUESTS_AT_ONCE: usize = 4;
/// The default order has no tie-break, so pages could overlap or leave gaps.
const BY_ID: &str = "columns[0][name]=displayId&order[0][column]=0&order[0][dir]=asc";

const TIMEOUT: Duration = Duration::from_secs(120);

/// An application in the CMS that has the client-credentials grant.
pub struct XiboLogin {
    pub address: String,
    pub client_id: String,
    pub client_secret: SecretSource,
}

pub struct XiboApi {
    client: Client,
    base: Url,
    token: String,
}

impl XiboApi {
    pub fn sign_in(login: &XiboLogin) -> Result<Self> {
        let secret = login.client_secret.read()?;
        let secret = secret.context("a Xibo CMS needs --client-secret-file, or XIBO_CLIENT_SECRET")?;
        let site = login.address.trim_end_matches('/').trim_end_matches("/api");
        let base = Url::parse(&format!("{site}/api/"))?;
        let client = Client::builder()
            .tls_backend_preconfigured(tls::client_config(&base)?)
            .redirect(reqwest::redirect::Policy::none())
            .timeout(TIMEOUT)
            .build()?;
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .append_pair("client_id", &login.client_id)
            .append_pair("client_secret", &secret)
            .finish();
        let request = client
            .post(base.join("authorize/access_token")?)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form);
        let grant = answer(request).context("cannot sign in to the CMS")?;
        Ok(Self { client, base, token: text_of(&grant["access_token"]) })
    }

    pub fn version(&self) -> Result<CmsVersion> {
        let about = match self.get("about") {
            Ok(about) => about,
            // From 4.5 on it is outside the API.
            Err(_) => answer(self.client.get(self.base.join("../about/config")?))?,
        };
        CmsVersion::parse(&text_of(&about["version"]))
    }

    pub fn displays(&self) -> Result<Vec<SourceRow>> {
        let mut displays = self.all(&format!("display?embed=displaygroups&{BY_ID}"), "displayId")?;
        let pool = ThreadPoolBuilder::new().num_threads(REQUESTS_AT_ONCE).build()?;
        pool.install(|| {
            displays.par_iter_mut().try_for_each(|(id, display)| self.add_inherited_groups(*id, display))
        })?;
        add_ids_to_repeated_names(&mut displays);
        Ok(displays.iter().map(|(id, display)| json::row(format!("display {id}"), display)).collect())
    }

    /// A display's own group can be nested in a shared one, so no display's answer holds for another.
    fn add_inherited_groups(&self, id: i64, display: &mut Value) -> Result<()> {
        let inherited = self.all(&format!("displaygroup?nestedDisplayId={id}"), "displayGroupId")?;
        let mut groups = display["displayGroups"].as_array().cloned().unwrap_or_default();
        groups.extend(inherited.into_values());
        groups.retain(is_shared_group);
        groups.sort_by_key(|group| text_of(&group["displayGroup"]));
        groups.dedup_by_key(|group| text_of(&group["displayGroup"]));
        display["displayGroups"] = groups.into();
        Ok(())
    }

    fn get(&self, path: &str) -> Result<Value> {
        answer(self.client.get(self.base.join(path)?).bearer_auth(&self.token))
    }

    /// Every page, by the field `id`. A CMS may give less than was asked for, so only an empty page is the end.
    fn all(&self, path: &str, id: &str) -> Result<BTreeMap<i64, Value>> {
        let mut items = BTreeMap::new();
        let mut start = 0;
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
                let key = text_of(&item[id])
                    .parse()
                    .with_context(|| format!("the CMS gave an item with no {id}"))?;
                items.insert(key, item);
            }
            ensure!(
                items.len() > known || start < 2 * known + PAGE,
                "the CMS gives the same page again and again"
            );
        }
    }
}

/// Xibo lets displays share a name. The oldest keeps it, and Xibo's own id tells the others apart, so that each
/// import gives a display the same name.
fn add_ids_to_repeated_names(displays: &mut BTreeMap<i64, Value>) {
    let mut seen = HashSet::new();
    for (id, display) in displays {
        let Ok(name) = text_of(&display["display"]).parse() else { continue };
        if !seen.insert(folded(&name)) {
            display["display"] = format!("{name} ({id})").into();
        }
    }
}

fn answer(request: RequestBuilder) -> Result<Value> {
    let response = request.send().map_err(reqwest::Error::without_url)?;
    let status = response.status();
    let json = serde_json::from_reader::<_, Value>(BufReader::new(response.take(MAX_SOURCE_BYTES)));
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
