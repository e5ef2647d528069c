//! Who may send.

use beckon_tests::{Cable, Cli, Program, Relay, Site, envelope, run};

const TOKEN: &str = "0123456789abcdef0123";
const JSON: (&str, &str) = ("content-type", "application/json");

fn post(relay: &Relay, headers: &[(&str, &str)]) -> u16 {
    relay.post_with(headers, envelope("sign", "m", 10).to_string()).0
}

#[test]
fn what_a_web_page_could_send_is_refused() {
    let site = Site::default();
    let relay = Relay::start(&site, &[]);
    assert_eq!(post(&relay, &[("content-type", "Application/JSON; charset=utf-8")]), 201);
    assert_eq!(post(&relay, &[JSON, ("origin", "https://evil.example")]), 403);
    assert_eq!(post(&relay, &[("content-type", "text/plain")]), 422);
    assert_eq!(post(&relay, &[]), 422);
    assert_eq!(relay.sender().ask(&serde_json::json!({"type": "stats"}))["currentQueueSize"], 1);
}

#[test]
fn a_proxy_on_this_machine_does_not_make_a_stranger_local() {
    let site = Site::default();
    site.write("token", format!("{TOKEN}\n"));
    let relay = Relay::start(&site, &["--cms-token-file", "token"]);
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
    let (cable, site) = (Cable::default(), Site::at(Cable::NEAR));
    let mut command = site.program(Program::Relay);
    command.env("BECKON_CMS_TOKEN", TOKEN);
    let relay = cable.near.enter(|| Relay::launch(&site, "closed", command));
    // Xibo 4.5 will not call a loopback address, so the machine's other addresses count as local.
    assert_eq!(cable.near.enter(|| post(&relay, &[JSON])), 201);
    cable.far.enter(|| {
        assert_eq!(post(&relay, &[JSON]), 403);
        assert_eq!(relay.sender().exchange(envelope("sign", "m", 10).to_string()), "");
        assert!(relay.process.wait_for_nth(2, "refused a request").contains("--cms-allow 192.0.2.2"));
        for port in ["cms_zmq", "cms_http"] {
            let cli = Cli::init_at(&site, &relay.url(port), &relay.url("display_zmq"));
            cli.run("invite").fails_with("192.0.2.2 may not send");
            run(cli.command("invite").env("BECKON_TOKEN", TOKEN)).ok();
        }
    });

    let relay = cable.near.enter(|| Relay::start(&site, &["--cms-allow", "198.51.100.7,192.0.2.0/30"]));
    cable.far.enter(|| {
        assert_eq!(post(&relay, &[JSON]), 201);
        relay.sender().send(envelope("sign", "m", 10));
    });
}
