//! Telling webhooks what is wrong. It runs beside delivery, and on only one relay of a cluster.
//!
//! `gather` turns the shards' occurrences into messages, whose text is from `payload`. `sender` posts them.

mod gather;
mod payload;
mod sender;

use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;

use crate::config::Webhook;
use crate::metrics::METRICS;
use crate::shard::Router;
use crate::shard::requests::ChangeBacklog;
use crate::store::webhooks::BacklogChange;
pub use sender::test;

/// A reload also has each backlog tried at once, with whatever was set aside.
pub async fn run(router: Router, mut configured: watch::Receiver<Vec<Webhook>>, heartbeat: Duration) {
    loop {
        let webhooks = configured.borrow_and_update().clone();
        tokio::select! {
            () = serve_while_in_charge(&router, &webhooks, heartbeat) => {}
            Ok(()) = configured.changed() => {
                if let Err(refusal) = router.send(ChangeBacklog(BacklogChange::Replay)).await {
                    tracing::warn!(reason = refusal.reason, "cannot replay the webhooks' messages");
                }
            }
        }
        METRICS.set_webhook_backlogs(&[]);
    }
}

async fn serve_while_in_charge(router: &Router, webhooks: &[Webhook], heartbeat: Duration) {
    router.wait_until_in_charge(true).await;
    let sending = join_all((1..).zip(webhooks).map(|(number, webhook)| sender::run(router, number, webhook)));
    let serving = async {
        tokio::join!(gather::run(router, webhooks, heartbeat), sending);
        std::future::pending().await
    };
    tokio::select! {
        () = router.wait_until_in_charge(false) => {}
        () = serving => {}
    }
}
