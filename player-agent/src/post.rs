//! Telling a local player over HTTP.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use beckon_host::tls;
use beckon_proto::MessageId;
use reqwest::header::CONTENT_TYPE;
use url::Url;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Tries until it answers 2xx or `time_left` is over, since a player may be starting up.
pub async fn post(
    url: &Url,
    json: &str,
    id: Option<MessageId>,
    limit: Duration,
    time_left: Duration,
) -> Result<()> {
    let client = reqwest::Client::builder().tls_backend_preconfigured(tls::client_config(url)?);
    let client = client.no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(limit).build()?;
    // The same on each attempt, so that a player whose answer was lost can tell.
    let key = id.unwrap_or_else(|| MessageId(rand::random())).to_string();
    let attempt = async || {
        let request =
            client.post(url.clone()).header(CONTENT_TYPE, "application/json").header("idempotency-key", &key);
        let status = request.body(json.to_owned()).send().await?.status();
        ensure!(status.is_success(), "it answered {status}");
        Ok(())
    };
    let (give_up_at, mut pause) = (Instant::now() + time_left, FIRST_PAUSE);
    while let Err(error) = attempt().await {
        if Instant::now() + pause >= give_up_at {
            bail!("the player did not take it before the timeout: {}", error.root_cause());
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
    Ok(())
}
