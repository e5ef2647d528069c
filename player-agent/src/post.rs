//! Telling a local player over HTTP.

use std::time::{Duration, Instant};

use anyhow::Result;
use beckon_proto::{MessageId, Outcome, Verdict};
use beckon_sys::{Backoff, tls};
use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;
use url::Url;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));

/// What a handler is given.
pub struct Call<'a> {
    pub json: &'a str,
    pub id: Option<MessageId>,
    pub is_harmless: bool,
    pub time_left: Duration,
}

/// Why an attempt did not succeed.
enum PostFailure {
    NotSent(String),
    Declined(StatusCode),
    /// The player may have acted on it.
    InDoubt(String),
}

impl PostFailure {
    fn of(answer: reqwest::Result<reqwest::Response>) -> Option<Self> {
        let cause = |error: reqwest::Error| anyhow::Error::from(error.without_url()).root_cause().to_string();
        Some(match answer.map(|response| response.status()) {
            Ok(status) if status.is_success() => return None,
            Ok(status) if status.is_client_error() || status == StatusCode::SERVICE_UNAVAILABLE => {
                Self::Declined(status)
            }
            Ok(status) => Self::InDoubt(format!("it answered {status}")),
            Err(error) if error.is_connect() => Self::NotSent(cause(error)),
            Err(error) => Self::InDoubt(cause(error)),
        })
    }

    fn into_outcome(self, is_harmless: bool) -> Outcome {
        let (verdict, reason) = match self {
            Self::NotSent(cause) => {
                (Verdict::Failed, format!("the player could not be reached before the timeout: {cause}"))
            }
            Self::Declined(status) => (Verdict::Failed, format!("the player answered {status}")),
            Self::InDoubt(cause) if is_harmless => {
                (Verdict::Failed, format!("the player did not take it: {cause}"))
            }
            Self::InDoubt(cause) => (
                Verdict::Unconfirmed,
                format!("the player may have acted on it, so it is not repeated: {cause}"),
            ),
        };
        Outcome::because(verdict, reason)
    }
}

/// Tries until the time is over, since a player may be starting up. Once a request may have arrived, only a
/// harmless one is made again. `limit` is for each attempt.
pub async fn post(url: &Url, call: &Call<'_>, limit: Duration) -> Result<Outcome> {
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(tls::client_config(url)?)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(limit / 2)
        .timeout(limit)
        .build()?;
    // The same on each attempt, so that a player whose answer was lost can tell.
    let key = call.id.unwrap_or_else(|| MessageId(rand::random())).to_string();
    let give_up_at = Instant::now() + call.time_left;
    let mut backoff = BACKOFF;
    loop {
        let request =
            client.post(url.clone()).header(CONTENT_TYPE, "application/json").header("idempotency-key", &key);
        let Some(failure) = PostFailure::of(request.body(call.json.to_owned()).send().await) else {
            return Ok(Outcome::DONE);
        };
        let may_repeat = call.is_harmless || matches!(failure, PostFailure::NotSent(_));
        let pause = backoff.next_pause();
        if !may_repeat || Instant::now() + pause >= give_up_at {
            return Ok(failure.into_outcome(call.is_harmless));
        }
        tokio::time::sleep(pause).await;
    }
}
