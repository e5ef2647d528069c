//! Posting one webhook's messages, in order, signed as Standard Webhooks specifies.

use std::time::Duration;

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use beckon_proto::text::printable;
use beckon_sys::{Backoff, tls, wall_clock};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;
use sha2::Sha256;
use tokio::time::sleep;

use super::payload;
use crate::config::Webhook;
use crate::shard::Router;
use crate::shard::requests::{ChangeBacklog, NextWebhookMessage};
use crate::store::webhooks::{BacklogChange, Delivery, WebhookMessage};

const ANSWER_LIMIT: Duration = Duration::from_secs(15);
const MAX_CAUSE_BYTES: usize = 200;
const LOOK_EVERY: Duration = Duration::from_millis(500);
const RETRIES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(5));

/// `number` is its place in the relay's file.
pub async fn run(router: &Router, number: usize, webhook: &Webhook) {
    let sender = match Sender::new(webhook) {
        Ok(sender) => sender,
        Err(error) => return tracing::error!(number, %error, "cannot use a webhook"),
    };
    let mut retries = RETRIES;
    let mut last = Delivery::Taken;
    loop {
        let Ok(Some(message)) = router.send(NextWebhookMessage(webhook.key)).await else {
            sleep(LOOK_EVERY).await;
            continue;
        };
        let delivery = sender.post(&message).await;
        match &delivery {
            Delivery::Refused(reason) => tracing::warn!(number, reason, "set a webhook's message aside"),
            _ if delivery == last => {}
            Delivery::Failed(reason) => tracing::warn!(number, reason, "a webhook fails; its messages wait"),
            Delivery::Taken => tracing::info!(number, "a webhook takes messages again"),
        }
        last = delivery.clone();
        let tried =
            BacklogChange::NoteTry { id: message.id, webhook: message.webhook, delivery, at: wall_clock().0 };
        // Going on without it would post the same message again.
        while router.send(ChangeBacklog(tried.clone())).await.is_err() {
            sleep(LOOK_EVERY).await;
        }
        match last {
            Delivery::Failed(_) => {
                let pause = retries.next_jittered(0.5, &mut rand::rng());
                sleep(pause).await;
            }
            Delivery::Taken | Delivery::Refused(_) => retries.reset(),
        }
    }
}

/// It needs no running relay.
pub async fn test(webhook: &Webhook) -> Result<()> {
    match Sender::new(webhook)?.post(&payload::test_message(webhook, wall_clock())).await {
        Delivery::Taken => Ok(()),
        Delivery::Failed(reason) | Delivery::Refused(reason) => bail!(reason),
    }
}

struct Sender<'a> {
    webhook: &'a Webhook,
    http: reqwest::Client,
}

impl<'a> Sender<'a> {
    fn new(webhook: &'a Webhook) -> Result<Self> {
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::client_config(&webhook.url)?)
            .user_agent(concat!("beckon-relay/", env!("CARGO_PKG_VERSION")))
            .timeout(ANSWER_LIMIT)
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        Ok(Self { webhook, http })
    }

    async fn post(&self, message: &WebhookMessage) -> Delivery {
        let id = format!("msg_{}", hex::encode(message.id));
        let seconds = wall_clock().0 / 1000;
        let mut request = self.http.post(self.webhook.url.clone()).header(CONTENT_TYPE, "application/json");
        if let Some(secret) = &self.webhook.secret {
            request = request
                .header("webhook-signature", sign(secret, &format!("{id}.{seconds}.{}", message.body)));
        }
        let request = request.header("webhook-id", id).header("webhook-timestamp", seconds);
        let mut response = match request.body(message.body.clone()).send().await {
            Ok(response) => response,
            Err(error) => return Delivery::Failed(format!("{:#}", anyhow::Error::from(error.without_url()))),
        };
        let status = response.status();
        // A chat service gives the cause in a word or two.
        let said = response.chunk().await.ok().flatten().filter(|said| said.len() <= MAX_CAUSE_BYTES);
        let reason = match said {
            Some(said) => {
                format!("it answered {status}: {}", printable(String::from_utf8_lossy(&said).trim()))
            }
            None => format!("it answered {status}"),
        };
        match status {
            _ if status.is_success() => Delivery::Taken,
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY => {
                Delivery::Refused(reason)
            }
            _ => Delivery::Failed(reason),
        }
    }
}

fn sign(secret: &[u8], content: &str) -> String {
    let mut mac = Hmac::<Sha256>::new_from_slice(secret).expect("a key may have any length");
    mac.update(content.as_bytes());
    format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
}
