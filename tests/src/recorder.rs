//! Stands between a relay and its clients, and writes down what they say.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tungstenite::{Error, Message, WebSocket};

use crate::{Answer, Relay, Sandbox, Sender, WebServer};

const POLL: Duration = Duration::from_millis(2);

/// One line of a recording. An agent has one connection at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recorded {
    Request { body: Value, reply: Value },
    FromAgent(Value),
    ToAgent(Value),
}

type Recording = Arc<Mutex<Vec<Recorded>>>;

pub struct Recorder {
    /// In place of the relay's `cms_http`.
    pub cms: WebServer,
    /// In place of the relay's `display_ws`.
    pub displays: SocketAddr,
    recording: Recording,
}

impl Recorder {
    pub fn start(sandbox: &Sandbox, relay: &Relay) -> Self {
        let recording = Recording::default();
        let cms = record_requests(sandbox, relay.url("cms_zmq"), recording.clone());
        let displays = record_links(sandbox, relay.address("display_ws"), recording.clone());
        Self { cms, displays, recording }
    }

    /// As JSON lines.
    pub fn recording(&self) -> String {
        let recording = self.recording.lock().unwrap();
        recording.iter().map(|line| beckon_proto::to_json(line) + "\n").collect()
    }
}

fn record_requests(sandbox: &Sandbox, relay_url: String, recording: Recording) -> WebServer {
    let server = WebServer::start(sandbox, "recorder");
    server.answer(move |asked| {
        let body: Value = serde_json::from_str(&asked.body).unwrap();
        // Held throughout, so that a request comes before the frames that it causes.
        let mut recording = recording.lock().unwrap();
        let reply = Sender::connect(&relay_url).ask(&body);
        recording.push(Recorded::Request { body, reply: reply.clone() });
        Answer::Json(reply)
    });
    server
}

fn record_links(sandbox: &Sandbox, relay: SocketAddr, recording: Recording) -> SocketAddr {
    let listener = TcpListener::bind((sandbox.ip, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut agent = tungstenite::accept(stream).unwrap();
            let (mut relay, _) =
                tungstenite::client(format!("ws://{relay}"), TcpStream::connect(relay).unwrap()).unwrap();
            while pass_on(&mut agent, &mut relay, Recorded::FromAgent, &recording)
                && pass_on(&mut relay, &mut agent, Recorded::ToAgent, &recording)
            {}
        }
    });
    address
}

/// Passes on a frame if one is waiting, and returns whether both ends are still open.
fn pass_on(
    from: &mut WebSocket<TcpStream>,
    to: &mut WebSocket<TcpStream>,
    record: fn(Value) -> Recorded,
    recording: &Recording,
) -> bool {
    from.get_ref().set_read_timeout(Some(POLL)).unwrap();
    match from.read() {
        Ok(Message::Text(text)) => {
            recording.lock().unwrap().push(record(serde_json::from_str(&text).unwrap()));
            to.send(Message::Text(text)).is_ok()
        }
        Ok(_) => true,
        Err(Error::Io(error)) => error.kind() == std::io::ErrorKind::WouldBlock,
        Err(_) => false,
    }
}
