//! Thousands of stock players that reconnect by themselves, and a CMS that keeps sending to them.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use beckon_proto::MessageId;
use serde_json::{Value, json};

use crate::sender::http_client;
use crate::{Player, Rota, until};

const BATCH: usize = 20;
const BATCH_EVERY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Record {
    /// In the order accepted, each with the time at which it was first offered.
    pub sent: Vec<(MessageId, Instant)>,
    /// Indexes into `sent`, each with how long it had waited since the later of its offer and the last reconnection.
    pub arrived: Vec<(usize, Duration)>,
}

pub struct Load {
    pub records: Vec<Mutex<Record>>,
    pub accepted: AtomicUsize,
    pub is_sending: AtomicBool,
    pub is_listening: AtomicBool,
}

impl Load {
    pub fn new(size: usize) -> Self {
        let records = (0..size).map(|_| Mutex::default()).collect();
        Self { records, accepted: 0.into(), is_sending: true.into(), is_listening: true.into() }
    }

    /// Even displays get commands, and odd ones messages that may be repeated.
    pub fn is_harmless(display: usize) -> bool {
        display % 2 == 1
    }

    pub fn listen(&self, display: usize, relays: &Rota) {
        let connect = || match self.is_listening.load(Relaxed) {
            true => {
                relays.connect().and_then(|stream| Player::over(stream, &format!("sign-{display}"))).map(Some)
            }
            false => Some(None),
        };
        while let Some(mut player) = until("a relay takes the display", connect) {
            let connected = Instant::now();
            while let Some(message) = player.next_message() {
                let (mut record, index) =
                    (self.records[display].lock().unwrap(), message.parse::<usize>().unwrap());
                let waited = record.sent[index].1.max(connected).elapsed();
                record.arrived.push((index, waited));
            }
        }
    }

    /// Offers each batch to one relay after another until it is accepted.
    pub fn send(&self, relays: &Rota) {
        let (client, mut displays) = (http_client(), (0..self.records.len()).cycle());
        while self.is_sending.load(Relaxed) {
            let offered = Instant::now();
            let envelope = |display: usize| {
                let (sent, id) = (&mut self.records[display].lock().unwrap().sent, MessageId(rand::random()));
                sent.push((id, offered));
                json!({"channel": format!("sign-{display}"), "key": "", "message": (sent.len() - 1).to_string(),
                    "id": id, "ttl": 900, "harmless": Self::is_harmless(display)})
            };
            let messages = Value::from_iter(displays.by_ref().take(BATCH).map(envelope));
            let body = json!({"type": "multi", "messages": messages}).to_string();
            until("the batch is accepted", || {
                let request = client
                    .post(format!("http://{}", relays.next()))
                    .header("content-type", "application/json");
                let response = request.body(body.clone()).timeout(Duration::from_secs(2)).send().ok()?;
                (response.status() == 201).then_some(())
            });
            self.accepted.fetch_add(BATCH, Relaxed);
            // This sets the rate of the load, and waits for nothing.
            std::thread::sleep(BATCH_EVERY.saturating_sub(offered.elapsed()));
        }
    }
}
