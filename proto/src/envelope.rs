//! A sealed instruction with its address: what a CMS hands the relay.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Channel, Code, Instruction, Invalid, MessageId, Qos, SendId, Timestamp, Ttl};

/// How a display is connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub enum Transport {
    ZeroMq,
    WebSocket,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ZeroMq => "ZeroMQ",
            Self::WebSocket => "WebSocket",
        })
    }
}

/// The part of an envelope that the relay passes on unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Body {
    pub key: String,
    pub message: String,
}

impl Body {
    /// The most bytes in `key` and `message` together.
    pub const MAX_BYTES: usize = 64 * 1024;

    pub fn size(&self) -> usize {
        self.key.len() + self.message.len()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Fields", into = "Fields")]
pub struct Envelope {
    pub channel: Channel,
    pub body: Body,
    pub qos: Qos,
    /// Where a stock player expects it. An agent takes it on either.
    pub transport: Transport,
    /// Two envelopes with one id are delivered once. Without one, the relay makes it up.
    pub id: Option<MessageId>,
    /// Counted from acceptance.
    pub ttl: Ttl,
    /// Whether running it twice would do no harm.
    pub harmless: bool,
    /// Which envelopes belong together. Without it, the relay groups those that come in a burst.
    pub send: Option<SendId>,
    /// What operators see the send called.
    pub label: Option<Code>,
    /// A copy of the time under the seal. It delays nothing, and only tells the dashboard when the send runs.
    pub act_at: Option<Timestamp>,
}

/// An envelope as JSON. The fields from `id` on are Beckon's, and XMR ignores them.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an envelope")]
struct Fields {
    channel: Channel,
    key: String,
    message: String,
    qos: Option<Qos>,
    is_web_socket: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<MessageId>,
    ttl: Option<Ttl>,
    harmless: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    send: Option<SendId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<Code>,
    #[serde(skip_serializing_if = "Option::is_none")]
    act_at: Option<Timestamp>,
}

impl TryFrom<Fields> for Envelope {
    type Error = Invalid;

    fn try_from(fields: Fields) -> Result<Self, Invalid> {
        let body = Body { key: fields.key, message: fields.message };
        if body.size() > Body::MAX_BYTES {
            return Err(Invalid::new(format!("key and message are over {} bytes", Body::MAX_BYTES)));
        }
        let qos = fields.qos.unwrap_or(Qos::HIGHEST);
        let mut transport = Transport::ZeroMq;
        let mut ttl = fields.ttl;
        let mut label = fields.label;
        // A message for a WebSocket is not sealed, so it can supply what the envelope leaves out.
        if fields.is_web_socket == Some(true) {
            transport = Transport::WebSocket;
            ttl = ttl.or_else(|| unsealed_ttl(&body.message));
            label = label.or_else(|| unsealed_label(&body.message));
        }
        Ok(Self {
            channel: fields.channel,
            body,
            qos,
            transport,
            id: fields.id,
            ttl: ttl.unwrap_or(Ttl::DEFAULT),
            // Xibo uses these two levels for collections and screenshots.
            harmless: fields.harmless.unwrap_or(matches!(qos.level(), 1 | 5)),
            send: fields.send,
            label,
            act_at: fields.act_at,
        })
    }
}

fn unsealed_label(message: &str) -> Option<Code> {
    if !message.starts_with('{') {
        return None;
    }
    let instruction: Instruction = serde_json::from_str(message).ok()?;
    Some(instruction.action.label())
}

fn unsealed_ttl(message: &str) -> Option<Ttl> {
    #[derive(Deserialize)]
    struct Timeout {
        ttl: Ttl,
    }
    serde_json::from_str::<Timeout>(message).ok().map(|timeout| timeout.ttl)
}

impl From<Envelope> for Fields {
    fn from(envelope: Envelope) -> Self {
        Self {
            channel: envelope.channel,
            key: envelope.body.key,
            message: envelope.body.message,
            qos: Some(envelope.qos),
            is_web_socket: Some(envelope.transport == Transport::WebSocket),
            id: envelope.id,
            ttl: Some(envelope.ttl),
            harmless: Some(envelope.harmless),
            send: envelope.send,
            label: envelope.label,
            act_at: envelope.act_at,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(extra: &str) -> Envelope {
        serde_json::from_str(&format!(r#"{{"channel":"c","key":"k",{extra}}}"#)).unwrap()
    }

    #[test]
    fn xibos_envelope_gets_xmrs_defaults() {
        let envelope = read(r#""message":"m""#);
        assert_eq!(envelope.qos, Qos::HIGHEST);
        assert_eq!((envelope.transport, envelope.ttl), (Transport::ZeroMq, Ttl::DEFAULT));
        assert!(!envelope.harmless);
    }

    #[test]
    fn a_sender_may_overrule_what_qos_suggests() {
        assert!(read(r#""message":"m","qos":5"#).harmless);
        assert!(!read(r#""message":"m","qos":5,"harmless":false"#).harmless);
    }

    #[test]
    fn an_unsealed_instruction_states_its_own_timeout() {
        assert_eq!(read(r#""message":"{\"ttl\":7}","isWebSocket":true"#).ttl.seconds(), 7);
        assert_eq!(read(r#""message":"not JSON","isWebSocket":true"#).ttl, Ttl::DEFAULT);
    }
}
