//! A CMS's side of the relay's ports.

use std::sync::LazyLock;

use beckon_proto::MessageId;
use serde_json::{Value, json};

use crate::{PATIENCE, until};

/// An envelope as a Xibo CMS writes it.
pub fn envelope(channel: &str, message: &str, qos: u8) -> Value {
    json!({"channel": channel, "key": "sealed-key", "message": message, "qos": qos})
}

pub fn http_client() -> reqwest::blocking::Client {
    static TLS: LazyLock<rustls::ClientConfig> =
        LazyLock::new(|| beckon_sys::tls::client_config(&"http://localhost".parse().unwrap()).unwrap());
    let builder = reqwest::blocking::Client::builder().tls_backend_preconfigured(TLS.clone());
    builder.no_proxy().timeout(PATIENCE).build().unwrap()
}

/// A libzmq socket with a context of its own, so that it lives in the caller's network namespace.
pub(crate) fn zmq_socket(kind: zmq::SocketType) -> zmq::Socket {
    let socket = zmq::Context::new().socket(kind).unwrap();
    socket.set_linger(0).unwrap();
    socket.set_ipv6(true).unwrap();
    socket.set_rcvtimeo(PATIENCE.as_millis() as i32).unwrap();
    socket
}

/// A libzmq REQ socket.
pub struct Sender(pub zmq::Socket);

impl Sender {
    pub fn connect(url: &str) -> Self {
        let socket = zmq_socket(zmq::REQ);
        socket.connect(url).unwrap();
        Self(socket)
    }

    pub fn exchange(&self, request: impl AsRef<[u8]>) -> String {
        self.0.send(request.as_ref(), 0).unwrap();
        self.0.recv_string(0).expect("the relay did not answer").unwrap()
    }

    pub fn ask(&self, request: &Value) -> Value {
        serde_json::from_str(&self.exchange(request.to_string())).unwrap()
    }

    /// Sends an envelope under a new id, checks that it is accepted, and returns the id.
    #[track_caller]
    pub fn send(&self, mut envelope: Value) -> MessageId {
        let id = MessageId(rand::random());
        envelope["id"] = json!(id);
        assert_eq!(self.exchange(envelope.to_string()), "1");
        id
    }

    /// `null` for a message that the relay does not know.
    pub fn status(&self, id: MessageId) -> Value {
        self.ask(&json!({"type": "status", "ids": [id]}))["messages"][0].clone()
    }

    #[track_caller]
    pub fn final_status(&self, id: MessageId) -> Value {
        until("the message is final", || Some(self.status(id)).filter(|status| status["final"] == true))
    }

    #[track_caller]
    pub fn wait_for_state(&self, id: MessageId, state: &str) -> Value {
        until(&format!("the message is {state}"), || {
            Some(self.status(id)).filter(|status| status["state"] == state)
        })
    }
}
