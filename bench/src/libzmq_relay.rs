//! The least that a relay on libzmq could do: pass each envelope from a REP socket to a PUB socket.

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request<'a> {
    channel: &'a str,
    key: &'a str,
    message: &'a str,
    #[serde(borrow)]
    messages: Vec<Request<'a>>,
}

pub fn run(cms: &str, displays: &str) {
    let context = zmq::Context::new();
    let [replier, publisher] = [(zmq::REP, cms), (zmq::PUB, displays)].map(|(kind, address)| {
        let socket = context.socket(kind).unwrap();
        socket.set_sndhwm(0).unwrap();
        socket.set_backlog(4096).unwrap();
        socket.bind(&format!("tcp://{address}")).unwrap();
        socket
    });
    println!("ready");
    loop {
        let bytes = replier.recv_msg(0).unwrap();
        let request: Request<'_> = serde_json::from_slice(&bytes).unwrap();
        for envelope in
            if request.messages.is_empty() { std::slice::from_ref(&request) } else { &request.messages }
        {
            publisher.send_multipart([envelope.channel, envelope.key, envelope.message], 0).unwrap();
        }
        replier.send("1", 0).unwrap();
    }
}
