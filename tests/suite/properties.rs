//! Properties of the wire formats, over generated input. The seed is fixed, so a failure repeats.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use beckon_proto::api::{Head, Request};
use beckon_proto::invite::Invite;
use beckon_proto::keys::{OpeningKey, SigningKey};
use beckon_proto::link::{Downstream, Hello, MAX_DOWNSTREAM_BYTES, MAX_UPSTREAM_BYTES, Nonce, Upstream};
use beckon_proto::seal::beckon::{self, Recipient};
use beckon_proto::seal::xibo;
use beckon_proto::zmtp::{self, Event, SocketType};
use beckon_proto::{
    Action, Body, ChangeMode, Channel, Code, Criterion, Envelope, Instruction, MessageId, Outcome, Timestamp,
    Transport, Ttl, Verdict, to_json,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use rand::SeedableRng;
use rand::rngs::StdRng;

fn rng() -> StdRng {
    StdRng::seed_from_u64(1)
}

static KEY: LazyLock<OpeningKey> = LazyLock::new(|| OpeningKey::generate(&mut rng()));

fn code() -> impl Strategy<Value = Code> {
    "\\PC{1,20}".prop_filter_map("a code", |text| text.parse().ok())
}

fn channel() -> impl Strategy<Value = Channel> {
    ".{1,254}".prop_filter_map("a channel", |text| text.parse().ok())
}

fn ttl() -> impl Strategy<Value = Ttl> {
    (1..=u64::from(Ttl::MAX.seconds())).prop_map(|seconds| seconds.try_into().unwrap())
}

fn action() -> impl Strategy<Value = Action> {
    use Action::*;
    let criterion =
        (code(), ".{0,9}", any::<u32>()).prop_map(|(metric, value, ttl)| Criterion { metric, value, ttl });
    let modes = select(vec![ChangeMode::Queue, ChangeMode::Replace]);
    prop_oneof![
        select(vec![
            Action::COLLECT_NOW,
            RevertToSchedule,
            ScreenShot,
            RekeyAction,
            LicenceCheck,
            ClearStatsAndLogs,
            PurgeAll
        ]),
        (any::<(u32, u32, bool)>(), modes).prop_map(
            |((layout_id, duration, download_required), change_mode)| {
                ChangeLayout { layout_id, duration, download_required, change_mode }
            }
        ),
        any::<(u32, u32, bool)>().prop_map(|(layout_id, duration, download_required)| OverlayLayout {
            layout_id,
            duration,
            download_required
        }),
        code().prop_map(|command_code| CommandAction { command_code }),
        code().prop_map(|trigger_code| TriggerWebhook { trigger_code }),
        any::<u32>().prop_map(|widget_id| DataUpdate { widget_id }),
        vec(criterion, 1..4).prop_map(|criteria_updates| CriteriaUpdate { criteria_updates }),
    ]
}

fn instruction() -> impl Strategy<Value = Instruction> {
    (action(), any::<u32>(), ttl()).prop_map(|(action, seconds, ttl)| {
        Instruction::new(action, Timestamp(1000 * i64::from(seconds)), ttl)
    })
}

prop_compose! {
    fn envelope()(
        channel in channel(), key in ".*", message in ".*", qos in 1..=10i64, ttl in ttl(),
        transport in select(vec![Transport::ZeroMq, Transport::WebSocket]),
        id in any::<Option<[u8; 16]>>(), harmless in any::<bool>(),
    ) -> Envelope {
        let (body, qos) = (Body { key, message }, qos.try_into().unwrap());
        Envelope { channel, body, qos, transport, id: id.map(MessageId), ttl, harmless, send: None, label: None, act_at: None }
    }
}

/// What a REQ socket of each version of ZMTP sends first.
fn req_openings() -> Vec<Vec<u8>> {
    let signature = b"\xff\0\0\0\0\0\0\0\x01\x7f".as_slice();
    let ready = b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03REQ";
    let three = |minor| [signature, &[3, minor], b"NULL", &[0; 48], ready].concat();
    vec![[signature, b"\x01\x03\0\0"].concat(), three(0), three(1)]
}

fn zmtp_events(stream: &[u8], piece: usize, limit: usize) -> Result<Vec<Event>, zmtp::Error> {
    let mut connection = zmtp::Connection::new(SocketType::Rep, limit, &mut Vec::new());
    let mut events = Vec::new();
    for mut input in stream.chunks(piece) {
        while let Some(event) = connection.receive(&mut input, &mut Vec::new())? {
            events.push(event);
        }
        assert!(connection.buffered_bytes() <= limit.max(1024));
    }
    Ok(events)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn both_seals_open_to_what_was_sealed(instruction in instruction(), channel in channel(), id: [u8; 16], cms: [u8; 32]) {
        let (cms, key) = (SigningKey::from_secret(&cms), &KEY.sealing_key());
        let body = beckon::seal(&instruction, MessageId(id), &Recipient { channel: &channel, key }, &cms, &mut rng())?;
        let verified = beckon::verify(&body, &channel, &cms.verifying_key())?;
        prop_assert_eq!(verified.terms.id, MessageId(id));
        prop_assert_eq!(&verified.open(&KEY, &mut rng())?, &instruction);

        let body = xibo::seal(&instruction, key, &mut rng())?;
        prop_assert_eq!(xibo::open(&body, &KEY, &mut rng())?.instruction, instruction);
    }

    #[test]
    fn no_altered_or_shortened_beckon_seal_verifies(instruction in instruction(), channel in channel(), at: Index, bit in 0..8u8) {
        let (cms, to) = (SigningKey::from_secret(&[1; 32]), Recipient { channel: &channel, key: &KEY.sealing_key() });
        let body = beckon::seal(&instruction, MessageId([2; 16]), &to, &cms, &mut rng())?;
        let mut bytes = BASE64_STANDARD.decode(&body.message)?;
        let at = at.index(bytes.len());
        bytes[at] ^= 1u8 << bit;
        for spoiled in [&bytes[..], &bytes[..at]] {
            let body = Body { key: body.key.clone(), message: BASE64_STANDARD.encode(spoiled) };
            prop_assert!(beckon::verify(&body, &channel, &cms.verifying_key()).is_err());
        }
    }

    #[test]
    fn a_request_is_read_as_it_was_written(messages in vec(envelope(), 0..4), token: Option<String>) {
        for request in [Request::Multi { messages: messages.clone() }, Request::Submit { messages }] {
            let json = request.encode(token.as_deref());
            let head = Head::read(json.as_bytes())?;
            prop_assert_eq!(&Head::skim(json.as_bytes()).1, &token);
            prop_assert_eq!(head.into_request()?, request);
        }
    }

    #[test]
    fn zmtp_messages_survive_any_cutting_of_the_stream(
        mut stream in select(req_openings()), messages in vec(vec(vec(any::<u8>(), 0..600), 1..4), 0..5), piece in 1..700usize,
    ) {
        messages.iter().for_each(|frames| zmtp::put_message(&mut stream, frames));
        let expected: Vec<_> = [Event::Ready].into_iter().chain(messages.into_iter().map(Event::Message)).collect();
        prop_assert_eq!(zmtp_events(&stream, piece, 4096)?, expected);
    }

    #[test]
    fn zmtp_noise_means_the_same_however_it_is_cut(opening in select(req_openings()), noise in vec(0..8u8, 0..300), piece in 1..9usize) {
        let stream = [opening, noise].concat();
        prop_assert_eq!(zmtp_events(&stream, piece, 12), zmtp_events(&stream, stream.len(), 12));
    }

    #[test]
    fn a_token_survives_line_breaks_but_not_a_typo(url in "\\PC{0,60}", cms: [u8; 32], at: Index) {
        let invite = Invite::generate(url, SigningKey::from_secret(&cms).verifying_key(), &mut rng());
        let mut token = invite.to_string();
        let at = at.index(token.len());
        let broken = format!(" {}\r\n{}\n", &token[..at], &token[at..]);
        prop_assert!(broken.parse::<Invite>()? == invite);
        token.replace_range(at..=at, if &token[at..=at] == "A" { "B" } else { "A" });
        prop_assert!(token.parse::<Invite>().is_err());
    }

    #[test]
    fn a_hello_answers_only_its_own_challenge(secret: [u8; 32], nonce: [u8; 32], other: [u8; 32]) {
        let identity = SigningKey::from_secret(&secret);
        let hello = Hello::answer(&Nonce(nonce), &identity, "1".parse()?, Timestamp(0));
        let channel = Channel::of_agent(&identity.verifying_key());
        prop_assert!(hello.check(&Nonce(nonce), &channel).is_ok() && hello.check(&Nonce(other), &channel).is_err());
    }

    #[test]
    fn a_frame_at_its_limits_fits_the_link(letter in prop_oneof![Just('\u{1}'), any::<char>()]) {
        let text = |bytes: usize| letter.to_string().repeat(bytes / letter.len_utf8());
        let outcome = Outcome { output: Some(text(9000)), ..Outcome::because(Verdict::Failed, text(9000)) }.clipped();
        let id = MessageId([0; 16]);
        let result = Upstream::Result { id, outcome };
        prop_assert!(to_json(&result).len() <= MAX_UPSTREAM_BYTES);
        let body = Body { key: String::new(), message: text(Body::MAX_BYTES) }.into();
        let deliver = Downstream::Deliver { seq: u64::MAX, id, time: Timestamp(i64::MIN), body };
        prop_assert!(to_json(&deliver).len() <= MAX_DOWNSTREAM_BYTES);
    }
}
