//! The test vectors in `docs/reference/vectors.json`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use beckon_proto::invite::Invite;
use beckon_proto::keys::{OpeningKey, SigningKey};
use beckon_proto::link::{Hello, Nonce, Upstream};
use beckon_proto::seal::{beckon, xibo};
use beckon_proto::{Channel, Timestamp, to_json};
use beckon_tests::{Sandbox, repository, run};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn vector<T: DeserializeOwned>(name: &str) -> T {
    let all: Value =
        std::fs::read_to_string(repository().join("docs/reference/vectors.json")).unwrap().parse().unwrap();
    serde_json::from_value(all[name].clone()).unwrap()
}

#[test]
fn this_implementation_agrees_with_the_vectors() {
    let [cms, identity] =
        ["cms_secret", "identity_secret"].map(|name| SigningKey::from_secret(&vector::<Nonce>(name).0));
    let key =
        OpeningKey::from_der(&BASE64_STANDARD.decode(vector::<String>("opening_key")).unwrap()).unwrap();
    let (channel, rng) = (Channel::of_agent(&identity.verifying_key()), &mut rand::rng());
    assert_eq!(channel, vector("channel"));

    let verified = beckon::verify(&vector("beckon_seal"), &channel, &cms.verifying_key()).unwrap();
    assert_eq!((verified.terms.id, verified.terms.created), (vector("message_id"), vector("created_ms")));
    for opened in
        [verified.open(&key, rng).unwrap(), xibo::open(&vector("xibo_seal"), &key, rng).unwrap().instruction]
    {
        assert_eq!(to_json(&opened), vector::<String>("instruction"));
    }

    let hello = Hello::answer(&vector("nonce"), &identity, "0.1.0".parse().unwrap(), Timestamp(0));
    assert_eq!(json!(Upstream::Hello(hello)), vector::<Value>("hello"));
    let invite: Invite = vector::<String>("invite").parse().unwrap();
    let join = invite.join("lobby".parse().unwrap(), identity.verifying_key(), key.sealing_key());
    assert_eq!(json!(Upstream::Join(join.into())), vector::<Value>("join"));
}

#[test]
#[ignore = "needs Python with the cryptography package"]
fn a_second_implementation_agrees_with_the_vectors() {
    let sandbox = Sandbox::default();
    let mut python = crate::outside::python(&sandbox, "vectors.py");
    assert_eq!(run(python.arg(repository().join("docs/reference/vectors.json"))).ok(), "the vectors agree");
}
