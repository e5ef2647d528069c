//! The agent as a player of a Xibo CMS, against a stand-in for one.

use std::net::{SocketAddr, TcpStream};

use beckon_proto::keys::SealingKey;
use beckon_proto::seal::xibo;
use beckon_proto::{Action, Body, Instruction, Ttl, to_json};
use beckon_sys::wall_clock;
use beckon_tests::{Agent, Process, Relay, Sandbox, until};
use serde_json::{Value, json};

use crate::collecting::tree;
use crate::outside::{php, script};

struct Cms<'a> {
    sandbox: &'a Sandbox,
    address: SocketAddr,
    state: Value,
    _server: Process,
}

impl<'a> Cms<'a> {
    fn start(sandbox: &'a Sandbox, xmds: u32, relay: &Relay) -> Self {
        let film: Vec<u8> = (0..1_024_000).map(|_| rand::random()).collect();
        sandbox.write("media/31.mp4", film);
        for name in ["12.xlf", "32.png", "bundle.js", "fonts.css", "99.jpg"] {
            sandbox.write(&format!("media/{name}"), name);
        }
        sandbox.write("media/33.txt", "");
        let mut files = vec![
            json!({"type": "media", "id": 31, "name": "31.mp4"}),
            json!({"type": "media", "id": 32, "name": "32.png", "download": "http"}),
            json!({"type": "media", "id": 32, "name": "32.png", "download": "http"}),
            json!({"type": "media", "id": 33, "name": "33.txt"}),
            json!({"type": "resource", "id": 88, "layoutid": 12, "regionid": 40, "mediaid": 88, "updated": 1}),
            json!({"type": "layout", "id": 12, "name": "12.xlf"}),
        ];
        files.extend(match xmds {
            7 => vec![
                json!({"type": "dependency", "fileType": "bundle", "id": 1, "name": "bundle.js"}),
                json!({"type": "dependency", "fileType": "fontCss", "id": 1, "name": "fonts.css", "download": "http"}),
                json!({"type": "widget", "id": 88, "updateInterval": 60}),
            ],
            _ => vec![json!({"type": "media", "id": -1, "name": "bundle.js"}), json!({"type": "media", "id": 5, "name": "fonts.css"})],
        });
        let state = json!({
            "xmds": xmds, "key": "s3cret <&>", "authorised": true, "linksWork": xmds < 7, "files": files, "purge": ["../escape"],
            "data": "sunny",
            "schedule": r#"<schedule><layout file="12"/><default file="0"/><dependants><file>bundle.js</file></dependants></schedule>"#,
            "settings": {"collectInterval": 3600, "xmrNetworkAddress": relay.url("display_zmq")},
        });
        let address = sandbox.free_address();
        let server =
            Process::start(sandbox.command("php").args(["-S", &address.to_string()]).arg(script("xmds.php")));
        let mut cms = Self { sandbox, address, state, _server: server };
        cms.change(|_| {});
        until("the CMS listens", || TcpStream::connect(address).ok());
        cms
    }

    fn change(&mut self, change: impl FnOnce(&mut Value)) {
        change(&mut self.state);
        std::fs::rename(self.sandbox.write("cms.new", self.state.to_string()), self.sandbox.path("cms.json"))
            .unwrap();
    }

    fn agent(&self, url: &str, settings: &str) -> Agent<'a> {
        let config = format!(
            "collect.library = 'library'\ncollect.xibo = {{ url = '{url}', key = 's3cret <&>', name = 'Lobby' {settings} }}\n\
             screenshot.command = ['printf', 'picture']\nhook.command = ['sh', '-c', 'cat >> ran']\n\
             [commands]\ngood = ['sh', '-c', 'cat >> ran']\nbad = ['false']"
        );
        Agent::new(self.sandbox, "lobby", &config)
    }

    fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    fn display(&self, field: &str) -> String {
        self.sandbox.lines("display.json")[0].parse::<Value>().unwrap()[field].as_str().unwrap().into()
    }

    /// One argument of each such call so far.
    fn calls(&self, call: &str, argument: &str) -> Vec<Value> {
        let calls = self.sandbox.lines("calls").into_iter().filter_map(|line| line.parse::<Value>().ok());
        calls.filter(|noted| noted["call"] == call).map(|noted| noted[argument].clone()).collect()
    }

    fn last(&self, call: &str, argument: &str) -> String {
        self.calls(call, argument).pop().unwrap_or_default().as_str().unwrap_or_default().into()
    }

    /// Sends as the CMS would, and returns the agent's line for the end of it.
    fn push(&self, relay: &Relay, running: &Process, action: Action, is_sealed: bool) -> Value {
        let (received, url) = (running.lines_with(r#""event":"received""#).len(), relay.url("cms_http"));
        self.sandbox.write("public.pem", self.display("xmrPubKey"));
        let arguments = [&url, &self.display("xmrChannel"), &to_json(&instruction(action)), "public.pem"];
        assert_eq!(php(self.sandbox, "cms.php", &arguments[..3 + usize::from(is_sealed)]), "201");
        let id = running.wait_for_nth(received + 1, r#""event":"received""#).parse::<Value>().unwrap()["id"]
            .take();
        running.wait_for_nth(3, id.as_str().unwrap()).parse().unwrap()
    }
}

fn instruction(action: Action) -> Instruction {
    Instruction::new(action, wall_clock(), Ttl::DEFAULT)
}

fn command(code: &str) -> Action {
    Action::CommandAction { command_code: code.parse().unwrap() }
}

fn assert_finished(running: &Process, count: usize, state: &str, reason: &str) {
    crate::assert_outcome(
        &running.wait_for_nth(count, r#""event":"finished""#).parse().unwrap(),
        state,
        reason,
    );
}

#[test]
#[ignore = "needs php-soap and php-curl"]
fn it_registers_collects_and_obeys_under_either_version() {
    for xmds in [6, 7] {
        let sandbox = Sandbox::default();
        let relay = Relay::start(&sandbox, &["--pace", "1000"]);
        let mut cms = Cms::start(&sandbox, xmds, &relay);
        let agent = cms.agent(&cms.url(), "");
        let running = Process::start(&mut agent.run_command());
        assert_finished(&running, 1, "done", "");
        let library = || tree(&agent.folder.join("library"));
        let (mut expected, first) = (tree(&sandbox.path("media")), library());
        expected.insert("88.htm".into(), b"<p>12 & 40 & 88</p>".into());
        expected.insert("schedule.xml".into(), cms.state["schedule"].as_str().unwrap().into());
        match xmds {
            7 => expected.insert("88.json".into(), first["88.json"].clone()),
            _ => expected.remove("99.jpg"),
        };
        assert!(first == expected, "{:?}", first.keys());
        let inventory = cms.last("MediaInventory", "mediaInventory");
        assert_eq!(
            (inventory.matches(r#"complete="1""#).count(), inventory.matches("complete").count()),
            (7, 7)
        );

        let fetches = |cms: &Cms<'_>| {
            ["GetFile", "GetDependency", "GetResource", "GetData", "link"]
                .map(|call| cms.calls(call, "call").len())
        };
        let mut before = fetches(&cms);
        let push = |cms: &Cms<'_>, action| cms.push(&relay, &running, action, true)["state"].take();
        assert_eq!([push(&cms, Action::COLLECT_NOW), push(&cms, Action::RekeyAction)], ["done"; 2]);
        // Only `collectNow` tells a ZeroMQ player of new data.
        before[3] += usize::from(xmds == 7);
        assert_eq!(fetches(&cms), before);

        for (code, state, succeeded) in [("good", "done", true), ("bad", "failed", false)] {
            assert_eq!(push(&cms, command(code)), state);
            let is_told = || {
                cms.last("NotifyStatus", "status").contains(&format!(r#""lastCommandSuccess":{succeeded}"#))
            };
            until("the CMS has the result", || is_told().then_some(()));
            assert_eq!(push(&cms, Action::COLLECT_NOW), "done");
            assert!(is_told());
        }
        assert_eq!([push(&cms, Action::ScreenShot), push(&cms, Action::RevertToSchedule)], ["done"; 2]);
        assert_eq!(cms.calls("SubmitScreenShot", "screenShot"), ["picture"]);
        assert_eq!(crate::column(&agent.ran().into(), "action"), ["commandAction", "revertToSchedule"]);

        agent.write("library/theirs", "kept");
        cms.change(|state| {
            state["files"].as_array_mut().unwrap().retain(|file| file["id"] != 31 && file["id"] != 33);
            state["purge"] = json!(["31.mp4", "theirs", "32.png"]);
        });
        assert_eq!(push(&cms, Action::COLLECT_NOW), "done");
        assert_eq!(
            ["31.mp4", "33.txt", "theirs", "32.png"].map(|name| library().contains_key(name)),
            [false, true, true, true]
        );
        assert_eq!(push(&cms, Action::PurgeAll), "done");
        assert_eq!(
            ["33.txt", "theirs", "32.png"].map(|name| library().contains_key(name)),
            [false, true, true]
        );
        assert!(fetches(&cms)[2] > before[2]);
    }
}

#[test]
#[ignore = "needs php-soap and php-curl"]
fn the_last_good_content_stays_through_whatever_the_cms_does() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &["--pace", "1000"]);
    let mut cms = Cms::start(&sandbox, 7, &relay);
    let agent = cms.agent(&cms.url(), "");
    cms.change(|state| state["authorised"] = false.into());
    assert_finished(
        &Process::start(&mut agent.run_command()),
        1,
        "failed",
        "Lobby is waiting to be authorised",
    );
    let first_key = cms.display("xmrPubKey");
    let diagnosis = || {
        beckon_tests::run(&mut agent.command(&["doctor", "--config", "agent.toml", "--json"])).json()["content"]["kind"].take()
    };
    assert_eq!(diagnosis(), "not_authorised");
    cms.change(|state| {
        (state["authorised"], state["data"], state["settings"]["screenShotRequested"]) =
            (true.into(), Value::Null, 1.into())
    });
    let running = Process::start(&mut agent.run_command());
    assert_finished(&running, 1, "done", "no data yet for 1");
    assert_eq!(
        (cms.last("RegisterDisplay", "xmrPubKey"), cms.last("SubmitScreenShot", "screenShot")),
        (first_key, "picture".into())
    );

    for (data, action, held) in [
        (json!("rain"), Action::COLLECT_NOW, "rain"),
        (json!("fog"), Action::RekeyAction, "rain"),
        (json!("snow"), Action::COLLECT_NOW, "snow"),
        (Value::Null, Action::DataUpdate { widget_id: 88 }, "snow"),
        (json!("hail"), Action::DataUpdate { widget_id: 88 }, "hail"),
    ] {
        cms.change(|state| state["data"] = data);
        assert_eq!(cms.push(&relay, &running, action, true)["state"], "done");
        assert!(
            agent.lines("library/88.json")[0].contains(held) && agent.folder.join("library/99.jpg").exists()
        );
    }

    let (good, state) = (tree(&agent.folder.join("library")), cms.state.clone());
    let notice = "<br /><b>Deprecated</b>: strlen() in <b>/var/www/xmds.php</b> on line 9";
    for (field, value, reason) in [("notice", notice, "a message from PHP"), ("key", "changed", "Server key")]
    {
        cms.change(|now| {
            *now = state.clone();
            now[field] = value.into();
        });
        let brief = Instruction { ttl: 5.try_into().unwrap(), ..instruction(Action::COLLECT_NOW) };
        let count = running.lines_with(r#""event":"finished""#).len();
        send_sealed(&cms, &relay, &seal(&cms, &brief));
        assert_finished(&running, count + 1, "failed", reason);
        assert!(tree(&agent.folder.join("library")) == good);
    }
    let status = agent.status();
    assert_eq!([&diagnosis(), &status["collection"]["kind"]], ["bad_key"; 2]);
    assert_eq!(
        [&status["name"], &status["channel"], &status["relay"]],
        ["Lobby", &cms.display("xmrChannel"), &relay.url("display_zmq")]
    );
}

#[test]
#[ignore = "needs php-soap and php-curl"]
fn one_bad_item_or_two_lists_that_disagree_hold_nothing_else_back() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &["--pace", "1000"]);
    let mut cms = Cms::start(&sandbox, 7, &relay);
    let layout = |id: u32, file: &str| {
        format!(r#"<layout file="{id}"><dependents><file>{file}</file></dependents></layout>"#)
    };
    sandbox.write("media/14.xlf", "14");
    let (whole, ended, lacking) = (layout(12, "32.png"), layout(13, "gone.png"), layout(14, "31.mp4"));
    cms.change(|state| {
        state["schedule"] =
            format!(r#"<schedule>{ended}{whole}{lacking}<default file="15"/></schedule>"#).into();
        state["broken"] = json!([31, 88]);
        state["files"].as_array_mut().unwrap().extend([
            json!({"type": "layout", "id": 14, "name": "14.xlf"}),
            json!({"type": "media", "id": 41, "name": "99.jpg", "saveAs": "../41.jpg"}),
            json!({"type": "media", "id": 42, "name": "99.jpg", "saveAs": "42.jpg", "md5": "0"}),
        ]);
    });
    let agent = cms.agent(&cms.url(), "");
    let running = Process::start(&mut agent.run_command());
    assert_finished(&running, 1, "done", "cannot fetch 31.mp4");
    let playing = [format!(r#"<schedule>{whole}<default file="0"/></schedule>"#)];
    assert_eq!(agent.lines("library/schedule.xml"), playing);
    let log = cms.last("SubmitLog", "logXml");
    for item in
        ["31.mp4", "88.htm", "media 41", "42.jpg: it does not match", "layout 13", "layout 14", "layout 15"]
    {
        assert!(log.contains(item), "{item} is not in {log}");
    }
    assert!(cms.last("MediaInventory", "mediaInventory").contains(r#"id="31" fileType="" complete="0""#));

    assert_eq!(cms.push(&relay, &running, Action::PurgeAll, true)["state"], "done");
    assert!(agent.lines("library/schedule.xml") == playing && agent.lines("library/12.xlf") == ["12.xlf"]);
    assert_eq!(cms.calls("SubmitLog", "call").len(), 1);

    cms.change(|state| state["broken"] = json!([]));
    assert_eq!(cms.push(&relay, &running, Action::COLLECT_NOW, true)["state"], "done");
    assert!(agent.lines("library/schedule.xml")[0].contains(&lacking));

    for default in [12, 15] {
        cms.change(|state| {
            state["schedule"] = format!(r#"<schedule><default file="{default}"/></schedule>"#).into()
        });
        assert_eq!(cms.push(&relay, &running, Action::COLLECT_NOW, true)["state"], "done");
        assert_eq!(agent.lines("library/schedule.xml"), [r#"<schedule><default file="12"/></schedule>"#]);
    }
}

fn seal(cms: &Cms<'_>, instruction: &Instruction) -> Body {
    xibo::seal(instruction, &SealingKey::parse(&cms.display("xmrPubKey")).unwrap(), &mut rand::rng()).unwrap()
}

fn send_sealed(cms: &Cms<'_>, relay: &Relay, body: &Body) {
    relay
        .sender()
        .send(json!({"channel": cms.display("xmrChannel"), "key": body.key, "message": body.message}));
}

#[test]
#[ignore = "needs php-soap"]
fn replays_and_unsealed_messages_over_zeromq_are_rejected() {
    let sandbox = Sandbox::default();
    // So `online` cannot be waiting for a heartbeat.
    let relay = Relay::start(&sandbox, &["--heartbeat", "1h"]);
    let mut cms = Cms::start(&sandbox, 7, &relay);
    let agent = cms.agent(&cms.url(), "");
    let mut running = agent.start();
    assert_finished(&running, 1, "done", "");
    let body = seal(&cms, &instruction(command("good")));
    send_sealed(&cms, &relay, &body);
    assert_finished(&running, 2, "done", "");
    running.stop();
    relay.wait_until_offline(&cms.display("xmrChannel"));

    let running = Process::start(&mut agent.run_command());
    let stale = Instruction { created: wall_clock() - Ttl::MAX.duration(), ..instruction(command("good")) };
    let cases = [
        (body.clone(), "replayed"),
        (xibo::unsealed(&instruction(command("good"))), "downgraded"),
        (seal(&cms, &stale), "expired"),
        (Body { key: "AAAA".into(), ..body.clone() }, "\"the message cannot be unsealed\""),
        (Body { message: "AAAA".into(), ..body }, "\"the message cannot be unsealed\""),
    ];
    for (count, (body, reason)) in (1..).zip(cases) {
        send_sealed(&cms, &relay, &body);
        assert!(running.wait_for_nth(count, r#""event":"rejected""#).contains(reason));
    }
    assert_eq!(agent.ran().len(), 1);
    drop(running);

    for address in ["", "DISABLED", "tcp://*:nine"] {
        cms.change(|state| state["settings"]["xmrNetworkAddress"] = address.into());
        let running = Process::start(&mut agent.run_command());
        assert_finished(&running, 1, "done", "");
        running.wait_for(r#""kind":"address""#);
    }
    cms.change(|state| state["settings"]["xmrCmsKey"] = "xmr_monday".into());
    Process::start(&mut agent.run_command()).wait_for("allow_unsealed = true");
}

#[test]
#[ignore = "needs php-soap, php-curl, nginx and openssl"]
fn unsealed_messages_are_asked_for_only_over_wss_or_with_the_owners_leave() {
    for (scheme, settings, is_unsealed) in
        [("ws", "", false), ("ws", ", allow_unsealed = true", true), ("wss", "", true)]
    {
        let sandbox = Sandbox::default();
        let mut relay = Relay::alone(&sandbox, &["--pace", "1000"]);
        let mut cms = Cms::start(&sandbox, 7, &relay);
        let (_nginx, front) = crate::proxies::nginx(&sandbox, &relay, cms.address, scheme == "wss");
        relay.announce_key("xmr_monday");
        relay.process.wait_for("a CMS announced its key");
        assert_eq!(relay.metric("beckon_key_announcements_total"), 1.0);
        // With no address given, the WebSocket is at the CMS's own `/xmr`.
        cms.change(|state| state["settings"]["xmrCmsKey"] = "xmr_monday".into());
        let agent = cms.agent(&format!("{}://{front}/", scheme.replace("ws", "http")), settings);
        let running = Process::start(agent.run_command().env("SSL_CERT_FILE", sandbox.path("ca.pem")));
        assert_finished(&running, 1, "done", "");
        assert_eq!(
            cms.calls("RegisterDisplay", "clientCode").pop().unwrap(),
            if is_unsealed { 400 } else { 300 }
        );
        assert_eq!(cms.push(&relay, &running, command("good"), !is_unsealed)["state"], "done");

        // A relay that knows only the next day's key admits it, once it has collected.
        cms.change(|state| state["settings"]["xmrCmsKey"] = "xmr_tuesday".into());
        assert_eq!(cms.push(&relay, &running, Action::COLLECT_NOW, !is_unsealed)["state"], "done");
        relay.process.stop();
        std::fs::remove_dir_all(&relay.data_dir).unwrap();
        relay.revive();
        relay.announce_key("xmr_tuesday");
        assert_eq!(cms.push(&relay, &running, Action::RevertToSchedule, !is_unsealed)["state"], "done");
    }
}
