//! The API's endpoints. Their comments are its documentation.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{self, State};
use beckon_proto::{Channel, MessageId, SendId};
use tokio::time::{Instant, sleep};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Failure, parameters};
use crate::api::admin::Admin;
use crate::inquiry::{
    Display, Feed, Finding, Message, MessageSearch, Overview, Page, Question, Send, Timeline,
};
use crate::shard::misunderstood;

const LONGEST_WAIT: Duration = Duration::from_secs(25);
const LOOK_EVERY: Duration = Duration::from_millis(200);

type Relay = State<Arc<Admin>>;
type Query<T> = Result<extract::Query<T>, QueryRejection>;
type Path<T> = Result<extract::Path<T>, PathRejection>;
type Answer<T> = Result<Json<T>, Failure>;

macro_rules! ask {
    ($admin:expr, $question:expr => $finding:ident) => {
        match $admin.engine.inquire($question).await? {
            Finding::$finding(found) => found,
            _ => return Err(misunderstood().into()),
        }
    };
}

pub fn routes() -> OpenApiRouter<Arc<Admin>> {
    [
        routes!(overview),
        routes!(displays),
        routes!(display),
        routes!(messages),
        routes!(message),
        routes!(sends),
        routes!(send),
        routes!(events),
    ]
    .into_iter()
    .fold(OpenApiRouter::new(), OpenApiRouter::routes)
}

/// The fleet and the outbox at a glance
#[utoipa::path(get, path = "/overview", responses((status = OK, description = "The figures", body = Overview), Failure))]
async fn overview(admin: Relay) -> Answer<Overview> {
    Ok(Json(ask!(admin, Question::Overview => Overview)))
}

/// Displays, by name
#[utoipa::path(
    get, path = "/displays", params(parameters::Displays),
    responses((status = OK, description = "A page", body = Page<Display>), Failure)
)]
async fn displays(admin: Relay, query: Query<parameters::Displays>) -> Answer<Page<Display>> {
    Ok(Json(ask!(admin, query?.0.into_question()? => Displays)))
}

/// One display, with its last connections
#[utoipa::path(
    get, path = "/displays/{channel}", params(("channel" = Channel, Path)),
    responses((status = OK, description = "The display", body = Timeline), Failure)
)]
async fn display(admin: Relay, channel: Path<Channel>) -> Answer<Timeline> {
    ask!(admin, Question::Timeline(channel?.0) => Timeline).map(Json).ok_or(Failure::unknown("display"))
}

/// Messages, newest first
#[utoipa::path(
    get, path = "/messages", params(parameters::Messages),
    responses((status = OK, description = "A page", body = Page<Message>), Failure)
)]
async fn messages(admin: Relay, query: Query<parameters::Messages>) -> Answer<Page<Message>> {
    Ok(Json(ask!(admin, query?.0.into_question()? => Messages)))
}

/// One message
#[utoipa::path(
    get, path = "/messages/{id}", params(("id" = MessageId, Path)),
    responses((status = OK, description = "The message", body = Message), Failure)
)]
async fn message(admin: Relay, id: Path<MessageId>) -> Answer<Message> {
    let search = MessageSearch { id: Some(id?.0), limit: 1, ..MessageSearch::default() };
    ask!(admin, Question::Messages(search) => Messages)
        .items
        .pop()
        .map(Json)
        .ok_or(Failure::unknown("message"))
}

/// Sends, newest first
#[utoipa::path(
    get, path = "/sends", params(parameters::Sends),
    responses((status = OK, description = "A page", body = Page<Send>), Failure)
)]
async fn sends(admin: Relay, query: Query<parameters::Sends>) -> Answer<Page<Send>> {
    Ok(Json(ask!(admin, query?.0.into_question()? => Sends)))
}

/// One send, with how many of its displays dropped off and came back
#[utoipa::path(
    get, path = "/sends/{id}", params(("id" = SendId, Path)),
    responses((status = OK, description = "The send", body = Send), Failure)
)]
async fn send(admin: Relay, id: Path<SendId>) -> Answer<Send> {
    let question = Question::SendsById { ids: vec![id?.0], links: true };
    ask!(admin, question => Sends).items.pop().map(Json).ok_or(Failure::unknown("send"))
}

/// What has happened lately, oldest first
#[utoipa::path(
    get, path = "/events", params(parameters::Events),
    responses((status = OK, description = "A page", body = Feed), Failure)
)]
async fn events(admin: Relay, query: Query<parameters::Events>) -> Answer<Feed> {
    let (query, asked) = (query?.0, Instant::now());
    loop {
        let feed = ask!(admin, query.question() => Events);
        if !feed.events.is_empty() || feed.missed || !query.may_wait() || asked.elapsed() >= LONGEST_WAIT {
            return Ok(Json(feed));
        }
        sleep(LOOK_EVERY).await;
    }
}
