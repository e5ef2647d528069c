//! Storing agents' joins, and telling each agent how it went.

use beckon_proto::api::RefusalKind;
use beckon_proto::invite::Join;
use beckon_proto::link::Downstream;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::context::JoinRequest;
use super::reactor::ReactorHandle;
use crate::shard::requests::{AddJoin, Joined};
use crate::shard::{ConnectionCommand, Router};

/// This many may share one commit.
const MAX_AT_ONCE: usize = 512;

pub async fn serve_joins(mut joins: mpsc::Receiver<JoinRequest>, router: Router, reactor: ReactorHandle) {
    let serve = async |(session, join)| reactor.send(vec![(session, store(join, &router).await)]);
    stream::poll_fn(|context| joins.poll_recv(context)).for_each_concurrent(MAX_AT_ONCE, serve).await;
}

async fn store(join: Box<Join>, router: &Router) -> ConnectionCommand {
    let (channel, name) = (join.channel(), join.name.clone());
    let frame = match router.send(AddJoin(join)).await {
        Ok(Joined { name_is_taken, is_repeat, .. }) => {
            if !is_repeat {
                tracing::info!(channel = %channel.short(), name = name.as_str(), name_is_taken, "joined");
            }
            Downstream::Joined { name_is_taken }
        }
        Err(refusal) => {
            tracing::warn!(channel = %channel.short(), name = name.as_str(), reason = refusal.reason, "refused a join");
            // An agent takes a refusal as final, and tries again after a closed connection.
            if refusal.kind != RefusalKind::Invalid {
                return ConnectionCommand::Close(refusal.reason.into());
            }
            Downstream::Refused { reason: refusal.reason }
        }
    };
    ConnectionCommand::Tell(Box::new(frame))
}
