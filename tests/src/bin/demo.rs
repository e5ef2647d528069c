//! `cargo demo`: a relay and three agents on loopback, with the real programs.

use std::io::{IsTerminal, stdin};

use beckon_proto::seal::beckon::{self, Recipient};
use beckon_proto::{Action, Instruction, MessageId, Ttl};
use beckon_sys::wall_clock;
use beckon_tests::{Agent, Cli, Process, Relay, Sandbox, WebServer, build_with_progress, until};
use serde_json::json;

/// The file `screen` stands in for what a display shows.
const COMMANDS: &str = "
    commands.note = ['sh', '-c', 'cat >> ran']
    commands.evacuate = { run = ['sh', '-c', 'echo FIRE: leave the building > screen'], idempotent = true }
    commands.all-clear = { run = ['sh', '-c', 'echo Welcome > screen'], idempotent = true }
";
const ALARM: &str = "FIRE: leave the building";

fn main() {
    heading("Building beckon-relay, beckon and beckon-agent. The first time, this takes a few minutes.");
    build_with_progress();

    heading("A relay starts, and three agents join it.");
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let cli = Cli::init(&sandbox, &relay);
    let web = WebServer::start(&sandbox, "site");
    let config = format!("collect.manifest = '{}'\n{COMMANDS}", web.url("manifest.json"));
    sandbox.write("site/menu.txt", "Soup");
    cli.run("publish site").ok();
    let agents = ["lobby", "canteen", "window"].map(|name| Agent::join(&cli, name, &config));
    let [lobby, canteen, window] = &agents;
    let running = [lobby.start(), canteen.start()];
    show(&cli, "display list", 0);

    heading("New content is published, and all three are told to collect it, though window is switched off.");
    sandbox.write("site/menu.txt", "Soup, and pie");
    sandbox.write("site/pictures/pie & peas.txt", "A picture");
    show(&cli, "publish site", 0);
    show(&cli, "send collect-now --published site --all", 0);
    until("two have it", || cli.run("status").stdout.contains("2 done").then_some(()));
    show(&cli, "status", 0);

    heading("window is switched on, and catches up.");
    let mut late = window.start();
    show_event(window, &late, "finished");
    show(&cli, "status --wait", 0);
    for agent in &agents {
        assert_eq!(agent.lines("state/library/menu.txt"), ["Soup, and pie"]);
        println!("{}'s menu.txt: {}", agent.name, agent.lines("state/library/menu.txt")[0]);
    }

    heading("Someone who recorded a command for lobby sends it again.");
    replay(&relay, &cli, lobby);
    show_event(lobby, &running[0], "rejected");
    let commands = lobby.ran().iter().filter(|ran| ran["action"] == "commandAction").count();
    assert_eq!(commands, 1);
    println!("lobby ran the command {commands} time.");

    heading("A fire alarm is set. It stands until it is replaced.");
    show(&cli, "set alarm command evacuate --all --wait", 0);
    for agent in &agents {
        show_screen(agent, ALARM);
    }

    heading("window loses power. It starts again, and shows the alarm though nobody has sent anything.");
    late.kill();
    window.write("screen", "(blank)");
    show_screen(window, "(blank)");
    let rebooted = window.start();
    show_event(window, &rebooted, "applying");
    rebooted.wait_for(r#""state":"applied""#);
    show_screen(window, ALARM);
    until("all three have applied it", || cli.run("standing").stdout.contains("3 applied").then_some(()));
    show(&cli, "standing", 0);

    heading("The all-clear replaces the alarm.");
    show(&cli, "set alarm command all-clear --all --wait", 0);
    for agent in &agents {
        show_screen(agent, "Welcome");
    }

    heading("The dashboard shows all of this.");
    println!("{}/#token={}", relay.url("admin"), relay.admin_token());
    if stdin().is_terminal() {
        println!("Press Enter to stop the demo.");
        stdin().read_line(&mut String::new()).unwrap();
    }
}

fn heading(text: &str) {
    println!("\n== {text}");
}

fn show(cli: &Cli<'_>, words: &str, status: i32) {
    print!("$ beckon {words}\n{}", cli.run(words).exits(status).stdout);
}

fn show_event(agent: &Agent<'_>, process: &Process, event: &str) {
    println!("{}: {}", agent.name, process.wait_for(&format!(r#""event":"{event}""#)));
}

fn show_screen(agent: &Agent<'_>, expected: &str) {
    assert_eq!(agent.lines("screen"), [expected]);
    println!("{}'s screen: {expected}", agent.name);
}

/// Sends one sealed command twice, the second time as a stranger would: under an id of their own.
fn replay(relay: &Relay, cli: &Cli<'_>, agent: &Agent<'_>) {
    let action = Action::CommandAction { command_code: "note".parse().unwrap() };
    let instruction = Instruction::new(action, wall_clock(), Ttl::DEFAULT);
    let (id, channel) = (MessageId(rand::random()), agent.channel().parse().unwrap());
    let to = Recipient { channel: &channel, key: &agent.sealing_key() };
    let body = beckon::seal(&instruction, id, &to, &cli.signing_key(), &mut rand::rng()).unwrap();
    let mut envelope = json!({"channel": channel, "key": body.key, "message": body.message, "id": id});
    let sender = relay.sender();
    assert_eq!(sender.exchange(envelope.to_string()), "1");
    sender.wait_for_state(id, "done");
    envelope["id"].take();
    sender.wait_for_state(sender.send(envelope), "rejected");
}
