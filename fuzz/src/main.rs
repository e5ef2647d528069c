//! `FUZZ_TARGET` names the target. `fuzz/run` builds this and runs each in turn.

#![no_main]

use std::sync::LazyLock;

use beckon_proto::api::Head;
use beckon_proto::invite::Invite;
use beckon_proto::keys::{OpeningKey, SealingKey, SigningKey};
use beckon_proto::link::{Downstream, Nonce, Upstream};
use beckon_proto::seal::beckon::{self, Recipient, Terms};
use beckon_proto::seal::xibo;
use beckon_proto::zmtp::{Connection, SocketType};
use beckon_proto::{Body, Channel, MessageId, Timestamp, Ttl, to_json};
use rand::SeedableRng;
use rand::rngs::StdRng;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("zmtp") => zmtp,
    Ok("link") => link,
    Ok("seal") => seal,
    Ok("invite") => invite,
    Ok("request") => request,
    _ => panic!("set FUZZ_TARGET to zmtp, link, seal, invite or request"),
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| TARGET(data));

/// No stream makes a connection hold more than its limit.
fn zmtp(data: &[u8]) {
    const LIMIT: usize = 1024;
    for ours in [SocketType::Pub, SocketType::Rep, SocketType::Req] {
        let mut connection = Connection::new(ours, LIMIT, &mut Vec::new());
        let _ = data.chunks(7).try_for_each(|mut input| {
            while connection.receive(&mut input, &mut Vec::new())?.is_some() {}
            assert!(input.is_empty() && connection.buffered_bytes() <= LIMIT);
            Ok::<_, beckon_proto::zmtp::Error>(())
        });
    }
}

/// A frame that is read can be written back, and no made-up hello passes.
fn link(data: &[u8]) {
    if let Ok(frame) = serde_json::from_slice::<Downstream>(data) {
        assert_eq!(serde_json::from_str::<Downstream>(&to_json(&frame)).unwrap(), frame);
    }
    match serde_json::from_slice(data) {
        Ok(Upstream::Hello(hello)) => {
            assert!(hello.check(&Nonce([9; 32]), &Channel::of_agent(&hello.identity)).is_err())
        }
        Ok(Upstream::Join(join)) => assert!(!join.is_genuine() || join.name.as_str() == "lobby"),
        Ok(frame) => assert_eq!(serde_json::from_str::<Upstream>(&to_json(&frame)).unwrap(), frame),
        Err(_) => {}
    }
}

/// No made-up seal verifies, and a genuine one may hold any bytes.
fn seal(data: &[u8]) {
    static KEY: LazyLock<OpeningKey> = LazyLock::new(|| OpeningKey::generate(&mut StdRng::seed_from_u64(0)));
    let (cms, rng) = (SigningKey::from_secret(&[9; 32]), &mut StdRng::seed_from_u64(0));
    let channel = Channel::of_agent(&cms.verifying_key());
    if let Ok(body) = serde_json::from_slice::<Body>(data) {
        assert!(beckon::verify(&body, &channel, &cms.verifying_key()).is_err());
        assert!(xibo::open(&body, &KEY, rng).is_err());
    } else if data.starts_with(br#"{"action""#) {
        let terms = Terms { id: MessageId([0; 16]), created: Timestamp(0), ttl: Ttl::DEFAULT };
        let to = Recipient { channel: &channel, key: &KEY.sealing_key() };
        let body = beckon::seal_bytes(data, terms, &to, &cms, rng).unwrap();
        let _ = beckon::verify(&body, &channel, &cms.verifying_key()).unwrap().open(&KEY, rng);
    }
}

fn invite(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    if let Ok(invite) = text.parse::<Invite>() {
        assert!(invite.to_string().parse::<Invite>().unwrap() == invite);
    }
    if let Ok(key) = SealingKey::parse(&text) {
        assert_eq!(SealingKey::from_der(&key.to_der()).unwrap(), key);
    }
}

fn request(data: &[u8]) {
    let read = |bytes: &[u8]| Head::read(bytes).and_then(Head::into_request);
    if let Ok(request) = read(data) {
        assert_eq!(read(request.encode(None).as_bytes()).unwrap(), request);
    }
}
