//! `display import` and `display export`.

use beckon_tests::{Agent, Answer, Cli, Relay, Sandbox, WebServer, run};
use serde_json::{Value, json};

use crate::{column, new_key};

fn lone_home<'a>(sandbox: &'a Sandbox, name: &str) -> Cli<'a> {
    let cli = Cli { sandbox, home: sandbox.path(name) };
    cli.run(&format!("init --relay tcp://{}", sandbox.free_address())).ok();
    cli
}

#[test]
fn a_sheet_gives_the_same_fleet_however_it_was_saved() {
    let (sandbox, key) = (Sandbox::default(), new_key().sealing_key());
    let (base64, pem) = (key.to_base64(), key.to_pem());
    let sheets = [
        format!("name,channel,key,groups,kind\nCafé,c1,{base64},shops; north,\nTill,c2,,,websocket\n"),
        format!("\u{feff}sep=;\r\nOur displays, January\r\n;;\r\n\r\nNote; Display Name ;XMR_Channel;PUBLIC KEY;Group;Transport\r\n\
            x; Café ; c1 ;\"{pem}\";shops, north\r\n;;;;\r\n;Till;c2;;;WS;;\r\n"),
        format!("Name\tChannel\tKey\tGroup\tGroup\tKind\nCafé\tc1\t{base64}\tnorth\tshops\nTill\tc2\t\t\t\twebsocket"),
        json!([{"name": "Café", "channel": "c1", "public_key": pem, "groups": ["shops", "north"]}, {"Name": "Till", "channel": "c2", "kind": "ws"}]).to_string(),
        format!("{}\n{}\n", json!({"data": [{"display": "Café", "xmrChannel": "c1", "xmrPubKey": pem, "groups": "north|shops"}]}), json!({"name": "Till", "channel": "c2", "kind": "ws"})),
    ];
    let utf16 = format!("\u{feff}{}", sheets[2]).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let titled = format!("[Export] displays\n{}", sheets[0].replace('é', "e\u{301}\u{200b}")).into_bytes();
    for (number, sheet) in sheets.map(String::into_bytes).into_iter().chain([utf16, titled]).enumerate() {
        let cli = lone_home(&sandbox, &format!("home{number}"));
        sandbox.write("sheet", sheet);
        cli.run("display import sheet").ok();
        let rows = cli.json("display export", 0);
        let expected = [["Café", "Till"], ["c1", "c2"], ["north; shops", ""], [&base64, ""]];
        assert_eq!(
            ["name", "channel", "groups", "public_key"].map(|field| column(&rows, field)),
            expected,
            "sheet {number}"
        );
    }
}

#[test]
fn each_bad_row_is_named_and_the_rest_can_be_imported_again_and_again() {
    let sandbox = Sandbox::default();
    let cli = lone_home(&sandbox, "home");
    let rows = "name,channel,kind,key\ngood,c1,ws\n\n,c2,ws\nnone,,ws\nGOOD,c3,ws\ntwin,c1,ws\nrounded,1.23E+31,ws\nkeyless,c4\nbroken,c5,,AAAA\nhall, east,c6,ws,x\n";
    sandbox.write("sheet", rows);
    let report = cli.json("display import sheet --dry-run", 3)["rows"].take();
    assert_eq!(cli.json("display list", 0), json!([]));
    let causes = [
        "xibo-websocket",
        "a name is",
        "no channel",
        "line 2 has the same name",
        "same display",
        "rounded",
        "no public key",
        "not a whole RSA",
        "more cells",
    ];
    for ((row, cause), line) in report.as_array().unwrap().iter().zip(causes).zip([2].into_iter().chain(4..))
    {
        assert!(
            row["detail"].as_str().unwrap().contains(cause) && row["place"] == format!("line {line}"),
            "{row}"
        );
    }
    assert!(
        cli.run("display import sheet")
            .exits(3)
            .stdout
            .contains("1 added, 0 changed, 0 unchanged, 0 skipped, 8 bad")
    );
    assert!(cli.run("display import sheet").exits(3).stdout.contains("0 added, 0 changed, 1 unchanged"));

    sandbox.write("sheet", "name,channel,kind,groups\nbetter,c1,ws,shops\ngood,c9,ws,");
    assert_eq!(column(&cli.json("display import sheet", 0)["rows"], "detail")[0], "was good; joins shops");
    sandbox.write("sheet", "name,channel,kind\ngood,c1,ws\nbetter,c9,ws");
    assert_eq!(column(&cli.json("display import sheet", 0)["rows"], "detail"), ["was better", "was good"]);
    sandbox.write("sheet", "name,channel,kind,licensed\nx,x,ws,0.0\ny,y,ws,N\nz,z,ws,maybe");
    assert_eq!(column(&cli.json("display import sheet", 3)["rows"], "verb"), ["skip", "skip", "bad"]);
    sandbox.write("sheet", "a,b\n1,2");
    cli.run("display import sheet").fails_with("no row has the headings");
}

#[test]
fn an_export_round_trips_and_holds_no_formula() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    Agent::join(&cli, "=HYPERLINK(\"x\")", "");
    for (name, channel, group) in [
        ("@sum", "1234567890123456789e1", "a;b, \"c\""),
        ("'+quoted", "-minus", "=1+1"),
        ("'Tis", "plain", "007"),
    ] {
        run(cli
            .command("display add --websocket")
            .arg(format!("--channel={channel}"))
            .arg(format!("--group={group}"))
            .args(["--", name]))
        .ok();
    }
    let export = cli.run("display export").ok();
    assert!(
        !["\"=", "\"@", "\"+", "\"-", "\"1", "\"0"]
            .iter()
            .any(|start| export.contains(&format!(",{start}")) || export.contains(&format!("\n{start}"))),
        "{export}"
    );
    sandbox.write("export.csv", &export);
    let other = lone_home(&sandbox, "other");
    other.run("display import export.csv").ok();
    assert_eq!(other.json("display export", 0), cli.json("display export", 0));
    assert!(cli.run("display import export.csv").ok().contains("4 unchanged"));
}

/// Serves the REST API of a Xibo CMS, at most three to a page.
fn serve_api(web: &WebServer, version: &'static str, displays: Vec<Value>) {
    web.answer(move |asked| {
        let start = asked
            .query
            .split("start=")
            .nth(1)
            .map_or(0, |rest| rest.split('&').next().unwrap().parse().unwrap());
        let page = |items: &[Value]| json!(items.iter().skip(start).take(3).collect::<Vec<_>>());
        Answer::Json(match asked.path.as_str() {
            "cms/api/authorize/access_token" if asked.body.ends_with("client_id=app&client_secret=s%263") => {
                json!({"access_token": "t"})
            }
            "cms/about/config" if version >= "4.5" => json!({"version": version}),
            "cms/api/authorize/access_token" if asked.body.ends_with("locked") => {
                return Answer::Refusal("422 Unprocessable", json!({"message": "This user is retired"}));
            }
            _ if asked.headers.get("authorization").is_none_or(|value| value != "Bearer t") => {
                return Answer::Status("401 Unauthorized");
            }
            "cms/api/about" if version >= "4.5" => {
                return Answer::Refusal("500 Error", json!({"error": 404}));
            }
            "cms/api/about" => json!({"version": version}),
            "cms/api/display" if asked.query.contains("embed=displaygroups") => page(&displays),
            // The first display's own group is nested in it.
            "cms/api/displaygroup" if asked.query.starts_with("nestedDisplayId=1&") => {
                page(&[json!({"displayGroupId": 1, "displayGroup": "Everywhere", "isDisplaySpecific": 0})])
            }
            "cms/api/displaygroup" => json!([]),
            _ => return Answer::Status("404 Not Found"),
        })
    });
}

#[test]
fn a_xibo_cms_is_read_page_by_page_and_the_relay_learns_the_names() {
    let pem = new_key().sealing_key().to_pem();
    let (sealed, web) = ("xibo", "xibo-websocket");
    for (version, tags, kinds) in [
        ("3.3.12", json!("floor|2,lobby"), [sealed; 5]),
        (
            "4.4.0",
            json!([{"tag": "floor", "value": "2"}, {"tag": "lobby", "value": null}]),
            [sealed, web, web, sealed, web],
        ),
        (
            "4.5.1",
            json!([{"tag": "floor", "value": "2"}, {"tag": "lobby", "value": ""}]),
            [sealed, web, sealed, web, web],
        ),
    ] {
        let sandbox = Sandbox::default();
        let (relay, api) = (Relay::alone(&sandbox, &[]), WebServer::start(&sandbox, "nothing"));
        let cli = Cli::init(&sandbox, &relay);
        let players = [
            ("A", "android", 407),
            ("B", "android", 408),
            ("C", "windows", 406),
            ("D", "linux", 400),
            ("D", "chromeOS", 0),
            ("E", "lg", 0),
            ("F", "lg", 0),
        ];
        let display = |(id, (name, client_type, code))| {
            json!({"displayId": id, "display": name, "xmrChannel": format!("channel-{id}"), "xmrPubKey": pem, "clientType": client_type,
                "clientCode": code, "license": "hardware-key", "licensed": 1, "tags": null, "displayGroups": []})
        };
        let mut displays: Vec<_> = (1..).zip(players).map(display).collect();
        displays[0]["tags"] = tags;
        displays[0]["displayGroups"] = json!([{"displayGroupId": 9, "displayGroup": "A", "isDisplaySpecific": 1},
            {"displayGroupId": 2, "displayGroup": "Shops", "isDisplaySpecific": "0"}]);
        displays[1]["displayGroups"] = json!([displays[0]["displayGroups"][1]]);
        (displays[5]["licensed"], displays[6]["xmrChannel"]) = (0.into(), Value::Null);
        serve_api(&api, version, displays);

        let import = |secret| {
            run(cli
                .command(&format!("display import {} --client-id app", api.url("cms/")))
                .env("XIBO_CLIENT_SECRET", secret))
        };
        import("wrong").fails_with("check the application's id and secret");
        import("locked").fails_with("This user is retired");
        let report = import("s&3").exits(3).stdout;
        assert!(
            report.contains("5 added, 0 changed, 0 unchanged, 1 skipped, 1 bad")
                && !report.contains("hardware-key"),
            "{report}"
        );
        let rows = cli.json("display export", 0);
        assert_eq!(
            (column(&rows, "kind"), &rows[4]["name"]),
            (kinds.map(String::from).into(), &"D (5)".into())
        );
        assert_eq!(rows[0]["groups"], "Everywhere; Shops; tag:floor=2; tag:lobby");
        assert_eq!(rows[1]["groups"], "Shops");

        relay.sender().send(json!({"channel": "channel-2", "key": "k", "message": "from Xibo", "ttl": 1}));
        assert!(relay.process.wait_for("did not succeed").contains(r#""name":"B""#));
    }
}

#[test]
fn names_that_look_alike_are_one_and_an_agent_that_has_joined_needs_no_key() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let channel = Agent::join(&cli, "lobby", "").channel();
    let stranger = format!("beckon-{}", "0".repeat(32));
    let rows = format!(
        "Front\u{a0}lobby,{channel},,Caf\u{e9}s\nCafe\u{301},c2,ws,Cafe\u{301}s\nCaf\u{e9},c3,ws,\nnew,{stranger},,\n"
    );
    sandbox.write("sheet", format!("name,channel,kind,groups\n{rows}"));
    let report = cli.json("display import sheet", 3);
    assert_eq!(column(&report["rows"], "verb"), ["change", "add", "bad", "bad"]);
    assert_eq!(
        column(&cli.json("display list --group Cafe\u{301}s", 0), "name"),
        ["Caf\u{e9}", "Front lobby"]
    );
    cli.run("display add Cafe\u{301} --channel c4 --websocket").fails_with("already a display named");

    sandbox.write("sheet", b"name,channel\nCaf\xe9,c5\n");
    cli.run("display import sheet").fails_with("save it as UTF-8");
}
