//! The API's endpoints. Their comments are its documentation.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{self, State};
use beckon_proto::admin::{
    DisplaySummary, Faults, Feed, GroupSummary, MessageDetail, Overview, Page, SendSummary, Timeline,
    WebhookStatus,
};
use beckon_proto::{Channel, MessageId, SendId};
use tokio::time::{Instant, sleep};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::failure::Failure;
use super::parameters::{self, MessagesRequest};
use crate::api::admin::state::Admin;
use crate::shard::requests::{
    FindSends, ListDisplays, ListFaults, ReadBacklogs, ReadOverview, ReadTimeline, SearchMessages,
    page_of_groups,
};

const LONGEST_WAIT: Duration = Duration::from_secs(25);
const LOOK_EVERY: Duration = Duration::from_millis(200);

type Relay = State<Arc<Admin>>;
type Query<T> = Result<extract::Query<T>, QueryRejection>;
type Path<T> = Result<extract::Path<T>, PathRejection>;
type Answer<T> = Result<Json<T>, Failure>;

pub fn routes() -> OpenApiRouter<Arc<Admin>> {
    OpenApiRouter::new()
        .routes(routes!(overview))
        .routes(routes!(displays))
        .routes(routes!(display))
        .routes(routes!(groups))
        .routes(routes!(messages))
        .routes(routes!(message))
        .routes(routes!(sends))
        .routes(routes!(send))
        .routes(routes!(events))
        .routes(routes!(faults))
        .routes(routes!(webhooks))
}

/// The fleet and the outbox at a glance
#[utoipa::path(get, path = "/overview", responses((status = OK, description = "The figures", body = Overview), Failure))]
async fn overview(admin: Relay) -> Answer<Overview> {
    Ok(Json(admin.router.send(ReadOverview).await?))
}

/// Displays, by name unless sorted
#[utoipa::path(
    get, path = "/displays", params(parameters::Displays),
    responses((status = OK, description = "A page", body = Page<DisplaySummary>), Failure)
)]
async fn displays(admin: Relay, query: Query<parameters::Displays>) -> Answer<Page<DisplaySummary>> {
    let listed = admin.router.send(query?.0.into_request()?).await?;
    match listed.unknown.first() {
        Some(term) => {
            Err(Failure::invalid(format!("where: the relay knows no group, display or release {term}")))
        }
        None => Ok(Json(listed.selection.into_page())),
    }
}

/// One display, with its last connections
#[utoipa::path(
    get, path = "/displays/{channel}", params(("channel" = Channel, Path)),
    responses((status = OK, description = "The display", body = Timeline), Failure)
)]
async fn display(admin: Relay, channel: Path<Channel>) -> Answer<Timeline> {
    let timeline = admin.router.send(ReadTimeline(channel?.0)).await?;
    timeline.map(Json).ok_or(Failure::unknown("display"))
}

/// Groups, with how many of their displays are online and offline
#[utoipa::path(
    get, path = "/groups", params(parameters::Groups),
    responses((status = OK, description = "A page", body = Page<GroupSummary>), Failure)
)]
async fn groups(admin: Relay, query: Query<parameters::Groups>) -> Answer<Page<GroupSummary>> {
    let (request, order, paging) = query?.0.into_request()?;
    Ok(Json(page_of_groups(admin.router.send(request).await?, order, paging)))
}

/// Messages, newest first unless sorted
#[utoipa::path(
    get, path = "/messages", params(parameters::Messages),
    responses((status = OK, description = "A page", body = Page<MessageDetail>), Failure)
)]
async fn messages(admin: Relay, query: Query<parameters::Messages>) -> Answer<Page<MessageDetail>> {
    let page = match query?.0.into_request()? {
        MessagesRequest::NewestFirst(request) => admin.router.send(request).await?,
        MessagesRequest::Sorted(request) => admin.router.send(request).await?.into_page(),
    };
    Ok(Json(page))
}

/// One message
#[utoipa::path(
    get, path = "/messages/{id}", params(("id" = MessageId, Path)),
    responses((status = OK, description = "The message", body = MessageDetail), Failure)
)]
async fn message(admin: Relay, id: Path<MessageId>) -> Answer<MessageDetail> {
    let search = SearchMessages { id: Some(id?.0), limit: 1, ..SearchMessages::default() };
    let mut page = admin.router.send(search).await?;
    page.items.pop().map(Json).ok_or(Failure::unknown("message"))
}

/// Sends, newest first
#[utoipa::path(
    get, path = "/sends", params(parameters::Sends),
    responses((status = OK, description = "A page", body = Page<SendSummary>), Failure)
)]
async fn sends(admin: Relay, query: Query<parameters::Sends>) -> Answer<Page<SendSummary>> {
    Ok(Json(admin.router.send(query?.0.into_request()?).await?))
}

/// One send, with how many of its displays dropped off and came back
#[utoipa::path(
    get, path = "/sends/{id}", params(("id" = SendId, Path)),
    responses((status = OK, description = "The send", body = SendSummary), Failure)
)]
async fn send(admin: Relay, id: Path<SendId>) -> Answer<SendSummary> {
    let mut sends = admin.router.send(FindSends { ids: vec![id?.0], counts_links: true }).await?;
    sends.pop().map(Json).ok_or(Failure::unknown("send"))
}

/// What has happened lately, oldest first
#[utoipa::path(
    get, path = "/events", params(parameters::Events),
    responses((status = OK, description = "A page", body = Feed), Failure)
)]
async fn events(admin: Relay, query: Query<parameters::Events>) -> Answer<Feed> {
    let query = query?.0;
    let asked = Instant::now();
    loop {
        let feed = admin.router.send(query.request()).await?;
        if !feed.events.is_empty() || feed.missed || !query.may_wait() || asked.elapsed() >= LONGEST_WAIT {
            return Ok(Json(feed));
        }
        sleep(LOOK_EVERY).await;
    }
}

/// The connected agents that say something is wrong with their device
#[utoipa::path(get, path = "/faults", responses((status = OK, description = "The displays", body = Faults), Failure))]
async fn faults(admin: Relay) -> Answer<Faults> {
    Ok(Json(admin.router.send(ListFaults).await?))
}

/// This relay's webhooks in the order of its file, each with its backlog
#[utoipa::path(
    get, path = "/webhooks", responses((status = OK, description = "All of them", body = [WebhookStatus]), Failure)
)]
async fn webhooks(admin: Relay) -> Answer<Vec<WebhookStatus>> {
    let webhooks = admin.webhooks.borrow().clone();
    let backlogs =
        admin.router.send(ReadBacklogs(webhooks.iter().map(|webhook| webhook.key).collect())).await?;
    let mut statuses = Vec::new();
    for (webhook, backlog) in webhooks.into_iter().zip(backlogs.each) {
        let mut displays = None;
        if let Some(selector) = webhook.selector.clone() {
            displays = admin.router.send(ListDisplays::counting(selector)).await?.selection.into_page().total;
        }
        let selector = webhook.selector.as_ref().map(ToString::to_string);
        statuses.push(WebhookStatus { host: webhook.host(), selector, displays, backlog });
    }
    Ok(Json(statuses))
}
