//! The registry: invites, displays and groups.

use std::os::unix::fs::PermissionsExt;

use beckon_proto::Body;
use beckon_proto::seal::xibo;
use beckon_tests::{Agent, Cli, Process, Program, Relay, Sandbox, Subscriber, run, until};

use crate::{assert_outcome, column, new_key};

#[test]
fn an_invite_is_good_for_its_uses_and_its_time_only() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let join = |folder: &str, token: &str| {
        run(&mut Agent::new(&sandbox, folder, "").command(&[
            "join",
            token,
            "--name",
            "kiosk",
            "--deadline",
            "2m",
        ]))
    };
    let token = cli.run("invite --uses 2 --group shops").ok();
    assert_eq!(token.lines().count(), 1);
    join("first", &token).ok();
    join("first", &token).ok();
    let told = join("second", &token).ok();
    join("third", &token).fails_with("used up");

    let listed = cli.run("group show shops --json").exits(0);
    assert!(listed.stderr.contains("asked for the name kiosk, which is taken"), "{listed:?}");
    let names = column(&listed.json(), "name");
    assert!(names.len() == 2 && names[0] == "kiosk" && names[1].starts_with("kiosk-"), "{names:?}");
    assert!(told.contains(&format!("as {}, since another display is called kiosk", names[1])), "{told}");
    assert_eq!(cli.json("display show kiosk", 0)["channel"], Agent::new(&sandbox, "first", "").channel());

    let brief = cli.run("invite --expires 1s").ok();
    let made = beckon_sys::wall_clock();
    until("the invite lapses", || (beckon_sys::wall_clock().since(made).as_millis() > 1000).then_some(()));
    join("third", &brief).fails_with("expired");
}

#[test]
fn a_stock_players_key_is_read_however_it_was_copied() {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let key = new_key();
    let base64 = key.sealing_key().to_base64();
    let pem = |label: &str, base64: &str, newline: &str| {
        let lines =
            base64.as_bytes().chunks(64).map(|line| str::from_utf8(line).unwrap()).collect::<Vec<_>>();
        format!(
            "-----BEGIN {label}-----{newline}{}{newline}-----END {label}-----{newline}",
            lines.join(newline)
        )
    };
    // A 2048-bit SubjectPublicKeyInfo is 24 bytes of header, and then PKCS#1.
    let pkcs1 = &base64[32..];
    sandbox.write("windows.pem", format!("\u{feff}Foyer's key\r\n{}", pem("PUBLIC KEY", &base64, "\r\n")));
    let forms = [
        pem("PUBLIC KEY", &base64, "\n"),
        pem("RSA PUBLIC KEY", pkcs1, "\n"),
        pem("PUBLIC KEY", &pem("RSA PUBLIC KEY", pkcs1, "\n"), "")
            .replace("KEY----------", "KEY-----\n-----"),
        pem("PUBLIC KEY", &base64, "\\n").replace('/', "\\/"),
        "windows.pem".into(),
        base64.clone(),
    ];
    for (number, form) in forms.iter().enumerate() {
        let name = format!("player{number}");
        run(cli.command(&format!("display add {name} --channel {name} --key")).arg(form)).ok();
        let player = Subscriber::online(&relay, &name);
        assert_outcome(&cli.outcome("command reboot", &name), "sent", "");
        let [_, wrapped, message] = player.next_envelope().try_into().unwrap();
        let opened = xibo::open(&Body { key: wrapped, message }, &key, &mut rand::rng()).unwrap();
        assert_eq!(opened.instruction.action.name(), "commandAction");
    }
    let add = |key: &str| run(cli.command("display add bad --channel bad --key").arg(key));
    add(&pem("PUBLIC KEY", &base64[..200], "\n")).fails_with("not a whole RSA key");
    add(&pem("PRIVATE KEY", &base64, "\n")).fails_with("private key");
    add("missing.pem").fails_with("cannot read missing.pem");
}

#[test]
fn a_mistyped_name_or_group_suggests_the_nearest() {
    let sandbox = Sandbox::default();
    let cli =
        Cli::init_at(&sandbox, &format!("tcp://{}", sandbox.free_address()), "tcp://relay.example:9505");
    cli.run("display add lobby-north --channel a --websocket --group Shops").ok();
    cli.run("display add canteen --channel b --websocket").ok();
    cli.run("send collect-now --display loby-north").fails_with(r#"did you mean "lobby-north"?"#);
    cli.run("send collect-now --group shps").fails_with(r#"did you mean "Shops"?"#);
    cli.run("send collect-now").exits(2);
    cli.run("display add CANTEEN --channel c --websocket").fails_with("already a display named canteen");

    cli.run("group add shops Canteen").ok();
    cli.run("display rename canteen cafe").ok();
    assert_eq!(column(&cli.json("group show shops", 0), "name"), ["cafe", "lobby-north"]);
    cli.run("group remove shops cafe").ok();
    cli.run("display remove lobby-north").ok();
    assert_eq!(cli.json("group list", 0), serde_json::json!([]));
    assert_eq!(column(&cli.json("display list", 0), "name"), ["cafe"]);
}

#[test]
fn every_store_is_private_and_refuses_a_newer_format() {
    let sandbox = Sandbox::default();
    let mut relay = Relay::alone(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(&cli, "lobby", Agent::RECORDER);
    let mut running: Process = agent.start();
    cli.outcome("collect-now", "lobby");
    let state = agent.folder.join("state");
    for folder in [&relay.data_dir, &cli.home, &state] {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([folder.clone()]) {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        }
    }
    running.stop();
    relay.process.stop();

    let mut restart = sandbox.program(Program::Relay);
    restart.args(
        "--data-dir relay --cms-zmq off --cms-http off --display-zmq off --display-ws off --admin off"
            .split(' '),
    );
    for (store, mut command) in [
        (relay.data_dir.join("outbox.db"), restart),
        (cli.home.join("registry.db"), cli.command("display list")),
        (state.join("agent.db"), agent.run_command()),
    ] {
        rusqlite::Connection::open(store).unwrap().pragma_update(None, "user_version", 99).unwrap();
        run(&mut command).fails_with("format version 99");
    }
}
