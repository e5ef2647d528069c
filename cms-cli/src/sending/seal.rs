//! One envelope for one display, in the form that its kind takes.

use std::time::Duration;

use anyhow::{Result, ensure};
use beckon_proto::keys::{SealingKey, SigningKey};
use beckon_proto::seal::beckon::Recipient;
use beckon_proto::seal::{beckon, xibo};
use beckon_proto::{Action, Envelope, Instruction, MessageId, Timestamp, Transport, Ttl};

use crate::registry::{Display, DisplayKind, SendRecord};

pub fn envelope(send: &SendRecord, id: MessageId, display: &Display, cms: &SigningKey) -> Result<Envelope> {
    let (instruction, channel, rng) = (&send.instruction, &display.channel, &mut rand::rng());
    // Xibo's players are given Xibo's fields and no others.
    let stock = || match instruction.action {
        Action::CollectNow { .. } => Instruction { action: Action::COLLECT_NOW, ..*instruction },
        _ => instruction.clone(),
    };
    ensure!(
        instruction.act_at.is_none() || display.kind() == DisplayKind::Agent,
        "a stock player cannot act at a set time"
    );
    let key = || SealingKey::from_der(&display.public_key);
    let (body, transport) = match display.kind() {
        DisplayKind::Agent => (
            beckon::seal(instruction, id, &Recipient { channel, key: &key()? }, cms, rng)?,
            Transport::ZeroMq,
        ),
        DisplayKind::XiboZeroMq => (xibo::seal(&stock(), &key()?, rng)?, Transport::ZeroMq),
        DisplayKind::XiboWebSocket => (xibo::unsealed(&stock()), Transport::WebSocket),
    };
    let harmless = instruction.action.is_harmless();
    Ok(Envelope {
        channel: channel.clone(),
        body,
        qos: send.qos,
        transport,
        id: Some(id),
        ttl: instruction.ttl,
        harmless,
        send: Some(send.id),
        label: Some(instruction.action.label()),
    })
}

/// What is left of a send's timeout, to the nearest second, or nothing once that is 0.
pub fn time_left(send: &SendRecord, now: Timestamp) -> Option<Ttl> {
    let left = send.instruction.expires().since(now).min(send.instruction.ttl.duration());
    (left + Duration::from_millis(500)).as_secs().try_into().ok()
}
