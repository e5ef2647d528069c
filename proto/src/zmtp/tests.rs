use super::*;

const SIGNATURE: &[u8] = b"\xff\0\0\0\0\0\0\0\x01\x7f";

fn greeting_three(minor: u8, socket_type: &str) -> Vec<u8> {
    let mut bytes = [SIGNATURE, &[3, minor], b"NULL", &[0; 48]].concat();
    let size = [0, 0, 0, socket_type.len() as u8];
    frame::put_command(
        &mut bytes,
        "READY",
        &[b"\x0bsocket-type", &size[..], socket_type.as_bytes()].concat(),
    );
    bytes
}

/// The events that `input` causes, and everything that we send.
fn run(ours: SocketType, mut input: &[u8]) -> Result<(Vec<Event>, Vec<u8>), Error> {
    let mut out = Vec::new();
    let mut connection = Connection::new(ours, 100, &mut out);
    let mut events = Vec::new();
    while let Some(event) = connection.receive(&mut input, &mut out)? {
        events.push(event);
    }
    Ok((events, out))
}

#[test]
fn only_eleven_bytes_go_out_before_the_peers_version_is_known() {
    assert_eq!(run(SocketType::Pub, SIGNATURE).unwrap().1, [SIGNATURE, &[3]].concat());
}

#[test]
fn a_version_two_subscriber_gets_no_ready_command() {
    let (events, out) = run(SocketType::Pub, &[SIGNATURE, b"\x01\x02\0\0\0\x02\x01a"].concat()).unwrap();
    assert_eq!(events, [Event::Ready, Event::Subscribe(b"a".to_vec())]);
    assert_eq!(out, [SIGNATURE, b"\x03\x01\0\0"].concat());
}

#[test]
fn both_forms_of_subscription_are_taken_in_any_order() {
    let input =
        [&greeting_three(1, "SUB")[..], b"\x04\x0b\x09SUBSCRIBEa\0\x02\x01b\0\x02\0a\x04\x08\x06CANCELb"];
    let (a, b) = (b"a".to_vec(), b"b".to_vec());
    assert_eq!(
        run(SocketType::Pub, &input.concat()).unwrap().0,
        [
            Event::Ready,
            Event::Subscribe(a.clone()),
            Event::Subscribe(b.clone()),
            Event::Cancel(a),
            Event::Cancel(b)
        ]
    );
}

#[test]
fn a_ping_is_answered_with_its_context() {
    let (_, out) =
        run(SocketType::Pub, &[&greeting_three(1, "SUB")[..], b"\x04\x09\x04PING\0\0hi"].concat()).unwrap();
    assert!(out.ends_with(b"\x04\x07\x04PONGhi"));
}

#[test]
fn strangers_are_refused_at_the_first_wrong_byte() {
    assert_eq!(run(SocketType::Pub, b"\x01"), Err(Error::NotZmtp));
    assert_eq!(run(SocketType::Pub, b"G"), Err(Error::NotZmtp));
    assert_eq!(run(SocketType::Pub, b"\xff\0\0\0\0\0\0\x01\x01\0"), Err(Error::NotZmtp));
    assert_eq!(run(SocketType::Pub, &greeting_three(0, "REQ")), Err(Error::SocketType));
    assert_eq!(run(SocketType::Pub, &[SIGNATURE, b"\x03\0CURVE", &[0; 47]].concat()), Err(Error::Mechanism));
}

#[test]
fn an_oversized_message_is_skipped_and_the_next_one_read() {
    let mut input = greeting_three(0, "REQ");
    put_message(&mut input, &[&b"id"[..], b"", &[b'x'; 300], b"tail"]);
    put_message(&mut input, &[&b""[..], b"next"]);
    assert_eq!(
        run(SocketType::Rep, &input).unwrap().0,
        [
            Event::Ready,
            Event::Oversized(vec![b"id".to_vec(), vec![]]),
            Event::Message(vec![vec![], b"next".to_vec()])
        ]
    );
}

#[test]
fn a_huge_stated_size_is_reported_before_any_of_it_arrives() {
    let input = [&greeting_three(0, "SUB")[..], b"\x02\xff\xff\xff\xff\xff\xff\xff\xff"].concat();
    assert_eq!(run(SocketType::Pub, &input).unwrap().0, [Event::Ready, Event::Oversized(vec![])]);
}
