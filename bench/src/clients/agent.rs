//! An agent's link with no device behind it. A message counts once the relay has stored its result.

use std::collections::VecDeque;

use beckon_proto::keys::SigningKey;
use beckon_proto::link::{Downstream, Hello, Upstream};
use beckon_proto::zmtp::put_message;
use beckon_proto::{Channel, Outcome, Timestamp, to_json};
use beckon_tests::Player;

use super::zmtp::Reader;
use super::{Client, ClientEvent, message};

pub struct Agent {
    identity: SigningKey,
    reader: Reader,
    awaiting_storage: VecDeque<ClientEvent>,
    receipted: u64,
}

impl Agent {
    pub fn new(identity: SigningKey) -> Self {
        Self { identity, reader: Reader::default(), awaiting_storage: VecDeque::new(), receipted: 0 }
    }

    pub fn channel(&self) -> String {
        Channel::of_agent(&self.identity.verifying_key()).as_str().into()
    }
}

impl Client for Agent {
    fn open(&mut self, channel: &str, out: &mut Vec<u8>) {
        out.extend(Player::opening(channel));
    }

    fn read(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Option<ClientEvent> {
        let mut say = |frame: Upstream| put_message(out, &[to_json(&frame)]);
        let (_, json @ [b'{', ..]) = self.reader.next(input)? else { return Some(ClientEvent::Nothing) };
        match serde_json::from_slice(json).unwrap() {
            Downstream::Challenge { nonce, .. } => {
                say(Upstream::Hello(Hello::answer(
                    &nonce,
                    &self.identity,
                    "0".parse().unwrap(),
                    Timestamp(0),
                )));
            }
            Downstream::Welcome { .. } => return Some(ClientEvent::Ready),
            Downstream::Deliver { seq, id, body, .. } if seq > self.receipted => {
                self.receipted = seq;
                self.awaiting_storage.push_back(message(body.message.as_bytes()));
                say(Upstream::Receipt { seq });
                say(Upstream::Result { id, outcome: Outcome::DONE });
            }
            Downstream::Stored { .. } => return self.awaiting_storage.pop_front(),
            Downstream::Heartbeat { time } => say(Upstream::Alive { time, fault: None, health: None }),
            _ => {}
        }
        Some(ClientEvent::Nothing)
    }
}
