//! Publishing and collecting.

use beckon_tests::{Agent, Cli, Relay, Sandbox, WebServer};

use super::time;

pub fn measure() {
    for (files, size) in [(1000, 1000), (10_000, 1000), (1, 200_000_000), (1, 2_000_000_000)] {
        let sandbox = Sandbox::default();
        let (relay, web) = (Relay::start(&sandbox, &[]), WebServer::start(&sandbox, "site"));
        let cli = Cli::init(&sandbox, &relay);
        for number in 0..files {
            let path = sandbox.write(&format!("site/{}/{number}", number % 100), number.to_string());
            std::fs::File::options().append(true).open(path).unwrap().set_len(size).unwrap();
        }
        let publish = time(|| drop(cli.run("publish site").ok()));
        let running = Agent::join(&cli, "lobby", &format!("collect.manifest = '{}'", web.url(""))).start();
        let [first, again] =
            [(); 2].map(|()| time(|| drop(cli.run("send collect-now --published site --all --wait").ok())));
        let peak = running.status_figure("VmHWM") as f64 / 1024.0;
        println!(
            "{files} × {size} bytes: publish {publish:.2?}, collect {first:.2?}, unchanged {again:.2?}; the agent peaked at {peak:.0} MB"
        );
    }
}
