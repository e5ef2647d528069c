//! A name server that gives one address for every name, and can be made to misbehave.

use std::net::{Ipv4Addr, UdpSocket};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::{Program, Sandbox};

const HEADER_BYTES: usize = 12;
const DELAY: Duration = Duration::from_millis(1300);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lookups {
    Slow,
    Fail,
    /// The name has moved to another address.
    Elsewhere,
}

pub struct NameServer(Arc<Mutex<Lookups>>);

impl NameServer {
    /// Takes port 53 on loopback, so start it in a network namespace.
    pub fn start(address: Ipv4Addr, lookups: Lookups) -> Self {
        let (socket, server) =
            (UdpSocket::bind("127.0.0.1:53").unwrap(), Self(Arc::new(Mutex::new(lookups))));
        let shared = Arc::downgrade(&server.0);
        std::thread::spawn(move || {
            let mut query = [0; 512];
            while let (Ok((length, asker)), Some(shared)) = (socket.recv_from(&mut query), shared.upgrade()) {
                let lookups = *shared.lock().unwrap();
                let (reply, socket) =
                    (reply(&query[..length], address, lookups), socket.try_clone().unwrap());
                std::thread::spawn(move || {
                    std::thread::sleep(if lookups == Lookups::Slow { DELAY } else { Duration::ZERO });
                    socket.send_to(&reply, asker)
                });
            }
        });
        server
    }

    pub fn set(&self, lookups: Lookups) {
        *self.0.lock().unwrap() = lookups;
    }

    /// A program that asks it, and nothing else, for names.
    pub fn client(sandbox: &Sandbox, program: Program) -> Command {
        sandbox.write("resolv.conf", "nameserver 127.0.0.1\n");
        sandbox.write("nsswitch.conf", "hosts: dns\n");
        let script = r#"for file in resolv.conf nsswitch.conf; do mount --bind $file /etc/$file; done; exec "$0" "$@""#;
        let mut command = sandbox.command("unshare");
        command.args(["--mount", "sh", "-ec", script]).arg(program.path());
        command
    }
}

fn reply(query: &[u8], address: Ipv4Addr, lookups: Lookups) -> Vec<u8> {
    let name_bytes = query[HEADER_BYTES..].iter().position(|&byte| byte == 0).unwrap() + 1;
    let question = &query[HEADER_BYTES..][..name_bytes + 4];
    let has_answer = question[name_bytes..].starts_with(&[0, 1]) && lookups != Lookups::Fail;
    let code = if lookups == Lookups::Fail { 0x82 } else { 0x80 };
    let mut reply = [&query[..2], &[0x81, code, 0, 1, 0, has_answer.into(), 0, 0, 0, 0], question].concat();
    if has_answer {
        let address = if lookups == Lookups::Elsewhere { Ipv4Addr::new(198, 51, 100, 1) } else { address };
        reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4]);
        reply.extend(address.octets());
    }
    reply
}
