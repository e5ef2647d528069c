//! Requests: Xibo's three, and Beckon's own.

use serde::{Deserialize, Serialize, de};

use super::limits::bounded;
use super::{FleetRequest, Refusal, RefusalKind, Tag};
use crate::keys::VerifyingKey;
use crate::{Channel, Envelope, MessageId, State, Timestamp, to_json};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Request {
    /// Accept all of these envelopes, or none. A bare envelope is a `Multi` of one.
    Multi {
        messages: Vec<Envelope>,
    },
    /// Admit WebSocket players that present `key`. `id` is the Xibo CMS's own secret.
    Keys {
        id: String,
        key: String,
    },
    Stats,
    /// Accept each of these envelopes that can be, and name the rest.
    Submit {
        messages: Vec<Envelope>,
    },
    Status {
        ids: Vec<MessageId>,
    },
    Cancel {
        ids: Vec<MessageId>,
    },
    Presence {
        channels: Vec<Channel>,
    },
    Pace,
    History(HistoryQuery),
    Invite(InviteTerms),
    Joins {
        invites: Vec<JoinCursor>,
    },
    #[serde(untagged)]
    Fleet(FleetRequest),
}

/// Messages to any of `channels`, newest first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryQuery {
    #[serde(deserialize_with = "bounded")]
    pub channels: Vec<Channel>,
    /// Empty for every state.
    #[serde(default, deserialize_with = "bounded")]
    pub states: Vec<State>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Only messages whose `position` is lower.
    pub before: Option<i64>,
    pub limit: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InviteTerms {
    pub key: VerifyingKey,
    /// Names clash only within one fleet.
    pub fleet: Tag,
    pub uses: u32,
    /// Counted from acceptance, so that the two machines' clocks need not agree.
    pub valid_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinCursor {
    pub key: VerifyingKey,
    /// The `serial` of the last join already seen, or 0.
    pub after: i64,
}

impl Request {
    /// The request as JSON. Over REQ/REP, which has no headers, the token travels inside.
    pub fn encode(&self, token: Option<&str>) -> String {
        #[derive(Serialize)]
        struct WithToken<'a> {
            #[serde(flatten)]
            request: &'a Request,
            #[serde(skip_serializing_if = "Option::is_none")]
            token: Option<&'a str>,
        }
        to_json(&WithToken { request: self, token })
    }
}

/// Whose conventions the reply must follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Xibo,
    Beckon,
}

impl Dialect {
    fn of(kind: Option<&str>) -> Self {
        match kind {
            None | Some("multi" | "keys" | "stats") => Self::Xibo,
            Some(_) => Self::Beckon,
        }
    }
}

/// Enough of a request to decide in which dialect to answer.
pub struct Head<'a> {
    kind: Option<String>,
    /// Read in the same pass, since a batch is nearly all envelopes.
    messages: Result<Option<Vec<Envelope>>, Refusal>,
    bytes: &'a [u8],
}

#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct Fields<M> {
    #[serde(rename = "type")]
    kind: Option<String>,
    token: Option<String>,
    messages: Option<M>,
}

#[derive(Deserialize)]
struct Envelopes(#[serde(deserialize_with = "bounded")] Vec<Envelope>);

impl<'a> Head<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self, Refusal> {
        if bytes == b"stats" {
            return Ok(Self { kind: Some("stats".into()), messages: Ok(None), bytes });
        }
        Ok(match parse::<Fields<Envelopes>>(bytes) {
            Ok(Fields { kind, messages, .. }) => {
                Self { kind, messages: Ok(messages.map(|list| list.0)), bytes }
            }
            Err(refusal) => {
                let Fields::<de::IgnoredAny> { kind, .. } = parse(bytes)?;
                let reason = refusal.reason.replacen("item[", "messages[", 1);
                Self { kind, messages: Err(Refusal::invalid(reason)), bytes }
            }
        })
    }

    /// A request's dialect and token. Reading these keeps none of its lists, so it is safe for a stranger's.
    pub fn skim(bytes: &[u8]) -> (Dialect, Option<String>) {
        match parse::<Fields<de::IgnoredAny>>(bytes) {
            Ok(Fields { kind, token, .. }) => (Dialect::of(kind.as_deref()), token),
            Err(_) => (Dialect::Xibo, None),
        }
    }

    pub fn dialect(&self) -> Dialect {
        Dialect::of(self.kind.as_deref())
    }

    pub fn into_request(self) -> Result<Request, Refusal> {
        #[derive(Deserialize)]
        struct Keys {
            id: String,
            key: String,
        }
        #[derive(Deserialize)]
        struct Ids {
            #[serde(deserialize_with = "bounded")]
            ids: Vec<MessageId>,
        }
        #[derive(Deserialize)]
        struct Channels {
            #[serde(deserialize_with = "bounded")]
            channels: Vec<Channel>,
        }
        #[derive(Deserialize)]
        struct Invites {
            #[serde(deserialize_with = "bounded")]
            invites: Vec<JoinCursor>,
        }

        let bytes = self.bytes;
        let envelopes = || self.messages?.ok_or_else(|| Refusal::invalid("missing field `messages`"));
        Ok(match self.kind.as_deref() {
            None => Request::Multi { messages: vec![parse(bytes)?] },
            Some("multi") => Request::Multi { messages: envelopes()? },
            Some("submit") => Request::Submit { messages: envelopes()? },
            Some("keys") => match parse(bytes)? {
                Keys { key, .. } if key.is_empty() => return Err(Refusal::invalid("the key is empty")),
                Keys { id, key } => Request::Keys { id, key },
            },
            Some("stats") => Request::Stats,
            Some("pace") => Request::Pace,
            Some("status") => Request::Status { ids: parse::<Ids>(bytes)?.ids },
            Some("cancel") => Request::Cancel { ids: parse::<Ids>(bytes)?.ids },
            Some("presence") => Request::Presence { channels: parse::<Channels>(bytes)?.channels },
            Some("history") => Request::History(parse(bytes)?),
            Some("invite") => Request::Invite(parse(bytes)?),
            Some("joins") => Request::Joins { invites: parse::<Invites>(bytes)?.invites },
            Some(kind) if FleetRequest::TYPES.contains(&kind) => match bytes.len() {
                ..=FleetRequest::MAX_BYTES => Request::Fleet(parse(bytes)?),
                _ => {
                    return Err(Refusal::new(
                        RefusalKind::TooLarge,
                        format_args!("a {kind} request is at most 2 MiB"),
                    ));
                }
            },
            Some(other) => return Err(Refusal::invalid(format_args!("no request has the type {other:?}"))),
        })
    }
}

fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Refusal> {
    serde_json::from_str(str::from_utf8(bytes).map_err(Refusal::invalid)?).map_err(Refusal::invalid)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::MAX_ITEMS;

    fn refusal(json: &str) -> String {
        Head::read(json.as_bytes()).and_then(Head::into_request).unwrap_err().reason
    }

    #[test]
    fn a_refusal_names_the_item_and_the_cause() {
        let reason = refusal(
            r#"{"type":"multi","messages":[{"channel":"a","key":"k","message":"m"},{"channel":"b","key":"k"}]}"#,
        );
        assert!(reason.starts_with("messages[1]: missing field `message`"), "{reason}");
        assert!(refusal(r#"{"channel":"a","key":"k","message":"m","qos":11}"#).contains("1 to 10"));
    }

    #[test]
    fn an_overlong_list_is_refused() {
        let items = vec![r#"{"channel":"a","key":"","message":""}"#; MAX_ITEMS + 1].join(",");
        assert!(
            refusal(&format!(r#"{{"type":"multi","messages":[{items}]}}"#)).contains("over 100000 items")
        );
    }

    #[test]
    fn deep_nesting_does_not_exhaust_the_stack() {
        let nested = format!("{}{}", "[".repeat(1_000_000), "]".repeat(1_000_000));
        assert!(refusal(&format!(r#"{{"extra":{nested}}}"#)).contains("missing field `channel`"));
    }
}
