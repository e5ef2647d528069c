//! Who may send.

use beckon_tests::{Cable, Cli, Lookups, NameServer, Program, Relay, Sandbox, envelope, run, until};

const TOKEN: &str = "0123456789abcdef0123";
const JSON: (&str, &str) = ("content-type", "application/json");

fn post(relay: &Relay, headers: &[(&str, &str)]) -> u16 {
    relay.post_with(headers, envelope("sign", "m", 10).to_string()).0
}

#[test]
fn what_a_web_page_could_send_is_refused() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    assert_eq!(post(&relay, &[("content-type", "Application/JSON; charset=utf-8")]), 201);
    assert_eq!(post(&relay, &[JSON, ("origin", "https://evil.example")]), 403);
    assert_eq!(post(&relay, &[("content-type", "text/plain")]), 422);
    assert_eq!(post(&relay, &[]), 422);
    assert_eq!(relay.sender().ask(&serde_json::json!({"type": "stats"}))["currentQueueSize"], 1);
}

#[test]
fn a_proxy_on_this_machine_does_not_make_a_stranger_local() {
    let sandbox = Sandbox::default();
    sandbox.write("token", format!("{TOKEN}\n"));
    let relay = Relay::start(&sandbox, &["--cms-token-file", "token"]);
    let proxied = |authorization: &str| {
        post(&relay, &[JSON, ("x-forwarded-for", "203.0.113.9"), ("authorization", authorization)])
    };
    assert_eq!(proxied(""), 403);
    assert_eq!(proxied("Bearer 0123456789abcdef0124"), 403);
    assert_eq!(proxied(&format!("Bearer {TOKEN}")), 201);
    assert_eq!(proxied("Basic eDowMTIzNDU2Nzg5YWJjZGVmMDEyMw=="), 201);
    assert!(relay.process.lines_with(TOKEN).is_empty());
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn another_host_needs_to_be_named_or_to_hold_the_token() {
    let (cable, sandbox) = (Cable::default(), Sandbox::at(Cable::NEAR));
    let mut command = sandbox.program(Program::Relay);
    command.env("BECKON_CMS_TOKEN", TOKEN);
    let relay = cable.near.enter(|| Relay::launch(&sandbox, "closed", command));
    assert_eq!(cable.near.enter(|| post(&relay, &[JSON])), 403);
    cable.far.enter(|| {
        assert_eq!(post(&relay, &[JSON]), 403);
        assert_eq!(relay.sender().exchange(envelope("sign", "m", 10).to_string()), "");
        assert!(relay.process.wait_for_nth(2, "refused a request").contains("--cms-allow 192.0.2.2"));
        for port in ["cms_zmq", "cms_http"] {
            let cli = Cli::init_at(&sandbox, &relay.url(port), &relay.url("display_zmq"));
            cli.run("invite").fails_with("192.0.2.2 may not send");
            run(cli.command("invite").env("BECKON_TOKEN", TOKEN)).ok();
        }
    });

    let relay = cable.near.enter(|| Relay::start(&sandbox, &["--cms-allow", "198.51.100.7,192.0.2.2/31"]));
    // Xibo 4.5 will not call a loopback address, so with no token the machine's other addresses count as local.
    assert_eq!(cable.near.enter(|| post(&relay, &[JSON])), 201);
    cable.far.enter(|| {
        assert_eq!(post(&relay, &[JSON]), 201);
        relay.sender().send(envelope("sign", "m", 10));
    });
}

#[test]
fn with_a_token_set_this_machine_needs_it_too_unless_it_is_named() {
    let sandbox = Sandbox::default();
    sandbox.write("token", TOKEN);
    let mut relay = Relay::alone(&sandbox, &["--cms-token-file", "token"]);
    let (sender, mut request) = (relay.sender(), envelope("sign", "m", 10));
    assert_eq!(post(&relay, &[JSON]), 403);
    assert_eq!(post(&relay, &[JSON, ("authorization", &format!("Bearer {TOKEN}"))]), 201);
    request["token"] = TOKEN.into();
    assert_eq!(sender.exchange(request.to_string()), "1");
    assert_eq!(sender.exchange(envelope("sign", "m", 10).to_string()), "");
    relay.process.stop();

    let relay = Relay::alone(&sandbox, &["--cms-token-file", "token", "--cms-allow", "127.0.0.0/8"]);
    assert_eq!(post(&relay, &[JSON]), 201);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_named_cms_is_served_whatever_dns_does() {
    let (cable, sandbox) = (Cable::default(), Sandbox::at(Cable::NEAR));
    let dns = cable.near.enter(|| NameServer::start(Cable::FAR, Lookups::Fail));
    let mut command = NameServer::client(&sandbox, Program::Relay);
    command.args(["--cms-allow", "cms.test"]);
    let relay = cable.near.enter(|| Relay::launch(&sandbox, "relay", command));
    cable.far.enter(|| {
        let (sender, request) = (relay.sender(), envelope("sign", "m", 10).to_string());
        assert_eq!(sender.exchange(&request), "");
        // The first answer is worth waiting for, and it counts for a connection that is already open.
        dns.set(Lookups::Slow);
        assert_eq!(sender.exchange(&request), "1");

        dns.set(Lookups::Fail);
        relay.process.wait_for_nth(2, "cannot look up a host");
        assert_eq!((post(&relay, &[JSON]), sender.exchange(&request)), (201, "1".into()));

        dns.set(Lookups::Elsewhere);
        until("the old address is refused", || (sender.exchange(&request).is_empty()).then_some(()));
    });
}
