//! Adding a release, and moving displays from one to the next.

use std::time::Duration;

use beckon_tests::{Agent, Cli, Relay, Sandbox, WebServer};

use super::time;

const DISPLAYS: usize = 3;
const ROUNDS: usize = 5;

pub fn measure() {
    for (files, bytes) in [(10_000, 20_000), (10_000, 1000), (100_000, 1000)] {
        println!("{files} files of {bytes} bytes:");
        one_size(files, bytes);
    }
}

fn one_size(files: usize, bytes: usize) {
    let sandbox = Sandbox::default();
    let relay = Relay::start(&sandbox, &[]);
    let web = WebServer::start(&sandbox, "www");
    let cli = Cli::init(&sandbox, &relay);
    let write = |number: usize| {
        let mut content = vec![0; bytes];
        rand::fill(&mut content[..]);
        sandbox.write(&format!("site/{}/{number}.png", number % 100), content);
    };
    (0..files).for_each(write);
    // Or the first add would pay for writing the folder too.
    rustix::fs::syncfs(std::fs::File::open(sandbox.path("site")).unwrap()).unwrap();
    let time_of = |words: &str| time(|| drop(cli.run(words).ok()));

    let first = time_of("release add menu-0 site --store www");
    let mut later: Vec<Duration> = Vec::new();
    for round in 1..=ROUNDS {
        write(0);
        later.push(time_of(&format!("release add menu-{round} site")));
    }
    let again = super::stopwatch::median(later);
    let share = again.div_duration_f64(first);
    println!(
        "  add {first:.2?}; with one file changed {again:.2?}, which is {share:.3} of that (target: 0.1)"
    );

    let config = format!("collect.store = '{}'", web.url(""));
    let displays = if files > 10_000 { 1 } else { DISPLAYS };
    let agents: Vec<_> =
        (0..displays).map(|number| Agent::join(&cli, &format!("sign-{number}"), &config)).collect();
    let running: Vec<_> = agents.iter().map(Agent::start).collect();
    for (what, words) in [
        ("first assignment", "release assign menu-0 --all --wait"),
        ("one file changed", "release assign menu-1 --all --wait"),
        ("rollback", "release rollback --all --wait"),
    ] {
        let elapsed = time_of(words);
        let requests = web.take_requests().len() as f64 / displays as f64;
        println!("  {what}, on {displays} at once: {elapsed:.2?}, and {requests} requests a display");
    }
    println!("  an agent peaked at {:.0} MB", running[0].status_figure("VmHWM") as f64 / 1024.0);
}
