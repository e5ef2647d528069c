//! One envelope for one display, in the form that its kind takes.

use anyhow::{Result, ensure};
use beckon_proto::keys::SealingKey;
use beckon_proto::seal::beckon::Recipient;
use beckon_proto::seal::{beckon, xibo};
use beckon_proto::{Action, Body, Envelope, Instruction, MessageId, Transport};

use crate::registry::{Cms, Display, DisplayKind, SendRecord};

pub fn envelope(send: &SendRecord, id: MessageId, display: &Display, cms: &Cms) -> Result<Envelope> {
    let instruction = &send.instruction;
    let kind = display.kind();
    ensure!(
        instruction.act_at.is_none() || kind == DisplayKind::Agent,
        "a stock player cannot act at a set time"
    );
    let body = match kind {
        DisplayKind::Agent => {
            let key = SealingKey::from_der(&display.public_key)?;
            let recipient = Recipient { channel: &display.channel, key: &key };
            let file_key = instruction.action.may_return_file().then(|| cms.file_key(id));
            let instruction = Instruction { file_key, ..instruction.clone() };
            beckon::seal(&instruction, id, &recipient, &cms.key, &mut rand::rng())?
        }
        DisplayKind::XiboZeroMq | DisplayKind::XiboWebSocket => stock_body(instruction, display)?,
    };
    Ok(Envelope {
        channel: display.channel.clone(),
        body,
        qos: send.qos,
        transport: transport_of(display),
        id: Some(id),
        ttl: instruction.ttl,
        harmless: instruction.action.is_harmless(),
        send: Some(send.id),
        label: Some(instruction.action.label()),
        act_at: instruction.act_at,
    })
}

pub fn stock_body(instruction: &Instruction, display: &Display) -> Result<Body> {
    let instruction = for_stock_player(instruction);
    if display.kind() == DisplayKind::XiboWebSocket {
        return Ok(xibo::unsealed(&instruction));
    }
    Ok(xibo::seal(&instruction, &SealingKey::from_der(&display.public_key)?, &mut rand::rng())?)
}

pub fn transport_of(display: &Display) -> Transport {
    match display.kind() {
        DisplayKind::Agent | DisplayKind::XiboZeroMq => Transport::ZeroMq,
        DisplayKind::XiboWebSocket => Transport::WebSocket,
    }
}

/// Xibo's players are given Xibo's fields and no others.
fn for_stock_player(instruction: &Instruction) -> Instruction {
    match instruction.action {
        Action::CollectNow { .. } => Instruction { action: Action::COLLECT_NOW, ..*instruction },
        _ => instruction.clone(),
    }
}
