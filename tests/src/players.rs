//! Stand-ins for stock players.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use serde_json::json;
use tungstenite::{Message, WebSocket};

use crate::sender::zmq_socket;
use crate::{PATIENCE, Relay};

/// Heartbeats would keep a socket's own timeout from ever passing.
fn patiently<T>(next: impl FnMut() -> Option<T>) -> impl Iterator<Item = T> {
    let began = Instant::now();
    std::iter::from_fn(next)
        .inspect(move |_| assert!(began.elapsed() < 2 * PATIENCE, "only heartbeats came from the relay"))
}

/// A libzmq SUB socket, subscribed as a player is: to its channel and to heartbeats.
pub struct Subscriber(pub zmq::Socket);

impl Subscriber {
    /// Returns once the relay knows of it.
    pub fn online(relay: &Relay, channel: &str) -> Self {
        let subscriber = Self::connect(&relay.url("display_zmq"), &[channel, "H"]);
        relay.wait_until_online(&[channel]);
        subscriber
    }

    pub fn connect(url: &str, topics: &[&str]) -> Self {
        let socket = zmq_socket(zmq::SUB);
        topics.iter().for_each(|topic| socket.set_subscribe(topic.as_bytes()).unwrap());
        socket.connect(url).unwrap();
        Self(socket)
    }

    pub fn next_frames(&self) -> Vec<String> {
        let frames = self.0.recv_multipart(0).expect("nothing came from the relay");
        frames.into_iter().map(|frame| String::from_utf8(frame).unwrap()).collect()
    }

    /// The frames of the next message that is not a heartbeat.
    pub fn next_envelope(&self) -> Vec<String> {
        patiently(|| Some(self.next_frames())).find(|frames| frames[0] != "H").unwrap()
    }

    pub fn next_message(&self) -> String {
        self.next_envelope().remove(2)
    }
}

/// A ZMTP 3.0 subscriber on a bare socket: light enough to have thousands of, and it filters nothing.
pub struct Player {
    pub stream: TcpStream,
    is_greeted: bool,
}

impl Player {
    /// The greeting and the READY command of a SUB socket, then a subscription.
    pub fn opening(topic: &str) -> Vec<u8> {
        let greeting = [b"\xff\0\0\0\0\0\0\0\x01\x7f\x03\0NULL".as_slice(), &[0; 48]].concat();
        let ready = b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03SUB";
        [&greeting, ready.as_slice(), &[0, topic.len() as u8 + 1, 1], topic.as_bytes()].concat()
    }

    pub fn connect(address: SocketAddr, topic: &str) -> Self {
        Self::over(TcpStream::connect(address).unwrap(), topic).unwrap()
    }

    /// Nothing, if the connection has already ended.
    pub fn over(mut stream: TcpStream, topic: &str) -> Option<Self> {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(&Self::opening(topic)).ok().map(|()| Self { stream, is_greeted: false })
    }

    /// Nothing, if the relay has closed the connection.
    pub fn next_frames(&mut self) -> Option<Vec<String>> {
        if !std::mem::replace(&mut self.is_greeted, true) {
            self.read(64)?;
            self.next_frames()?;
        }
        let mut frames = Vec::new();
        loop {
            let flags = self.read(1)?[0];
            let size = self.read(if flags & 2 == 0 { 1 } else { 8 })?;
            let body = self.read(size.iter().fold(0, |size, &byte| size << 8 | usize::from(byte)))?;
            frames.push(String::from_utf8_lossy(&body).into_owned());
            if flags & 1 == 0 {
                return Some(frames);
            }
        }
    }

    pub fn next_message(&mut self) -> Option<String> {
        patiently(|| self.next_frames()).find(|frames| frames[0] != "H")?.pop()
    }

    fn read(&mut self, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        match self.stream.read_exact(&mut bytes) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                panic!("nothing came from the relay")
            }
            read => read.ok().map(|()| bytes),
        }
    }
}

/// A player on a WebSocket.
pub struct WebPlayer(pub WebSocket<TcpStream>);

impl WebPlayer {
    /// Returns once the relay has admitted it.
    pub fn online(relay: &Relay, key: &str, channel: &str) -> Self {
        let mut player = Self::connect(relay.address("display_ws"), key, channel);
        assert_eq!(player.next_text().as_deref(), Some("H"));
        player
    }

    pub fn connect(address: SocketAddr, key: &str, channel: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (mut socket, _) = tungstenite::client(format!("ws://{address}/any/path?at=all"), stream).unwrap();
        socket
            .send(Message::text(json!({"type": "init", "key": key, "channel": channel}).to_string()))
            .unwrap();
        Self(socket)
    }

    /// Nothing, if the relay has closed the connection.
    pub fn next_text(&mut self) -> Option<String> {
        loop {
            match self.0.read() {
                Ok(Message::Text(text)) => return Some(text.to_string()),
                Ok(_) => {}
                Err(tungstenite::Error::Io(error)) if error.kind() == std::io::ErrorKind::WouldBlock => {
                    panic!("nothing came from the relay")
                }
                Err(_) => return None,
            }
        }
    }

    pub fn next_message(&mut self) -> Option<String> {
        patiently(|| self.next_text()).find(|text| text != "H")
    }
}
