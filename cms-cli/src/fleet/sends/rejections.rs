//! Telling the relay of messages that were rejected before it had them, so that it shows the whole send.

use beckon_proto::State;
use beckon_proto::api::{FleetRequest, Rejection};

use crate::client::RelayError;
use crate::fleet::home::Home;
use crate::registry::{Display, MessageRecord, SendRecord, SubmitStage};

/// Nothing, unless `stage` is a rejection.
pub fn describe(
    send: &SendRecord,
    message: &MessageRecord,
    display: &Display,
    stage: &SubmitStage,
) -> Option<Rejection> {
    let SubmitStage::Settled(State::Rejected, reason) = stage else { return None };
    Some(Rejection {
        id: message.id,
        channel: display.channel.clone(),
        send: send.id,
        label: send.instruction.action.label(),
        qos: send.qos,
        reason: reason.clone(),
    })
}

/// The rest of the send has gone, so a failure here must not fail it.
pub fn report(home: &mut Home, rejections: Vec<Rejection>) {
    if rejections.is_empty() {
        return;
    }
    match home.relay.tell(FleetRequest::Reject { rejections }) {
        Ok(()) | Err(RelayError::StockXmr) => {}
        Err(error) => home.notice(format_args!("the dashboard will not show the rejected displays: {error}")),
    }
}
