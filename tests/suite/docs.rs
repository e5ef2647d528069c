//! The commands and files that the documentation shows.

use beckon_tests::{Namespace, Process, Program, Site, repository, run};

fn page(name: &str) -> String {
    std::fs::read_to_string(repository().join(name)).unwrap()
}

/// The fenced blocks of a page that are in this language.
fn blocks(name: &str, language: &str) -> Vec<String> {
    page(name)
        .split("```")
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .map(Into::into)
        .collect()
}

#[test]
#[ignore = "needs root, for a network namespace in which the default ports are free"]
fn the_readmes_first_display_works_as_written() {
    let site = Site::default();
    let script = blocks("README.md", "sh").into_iter().find(|block| block.contains("beckon init")).unwrap();
    let path =
        format!("{}:{}", Program::Cli.path().parent().unwrap().display(), std::env::var("PATH").unwrap());
    // A person types the second line after the relay has come up.
    let script = script.replacen("&\n", "& until ss -ltn | grep -q 50001; do sleep 0.05; done\n", 1);
    let mut shell = site.command("bash");
    shell.env("PATH", path).args(["-ec", &format!("trap 'kill $(jobs -p)' EXIT\n{script}")]);
    let output = Namespace::default().enter(|| run(&mut shell).ok());
    assert!(output.contains("load average") && output.contains("1 done"), "{output}");
}

#[test]
fn the_example_configurations_are_valid() {
    let site = Site::default();
    let agents = ["agent", "content", "images"].map(|name| blocks(&format!("docs/{name}.md"), "toml"));
    assert!(agents.iter().all(|configs| !configs.is_empty()));
    for config in agents.concat() {
        beckon_agent::config::Config::load(&site.write("agent.toml", config)).unwrap();
    }
    site.write("relay.toml", &blocks("docs/relay.md", "toml")[0]);
    let report =
        run(site.program(Program::Relay).args(["--config", "relay.toml", "check", "--json"])).exits(0).json();
    for setting in report["settings"].as_object().unwrap().keys() {
        assert!(page("docs/relay.md").contains(&format!("`{setting}`")), "{setting} is not documented");
    }
}

#[test]
#[ignore = "needs root, for a network namespace in which the default ports are free"]
fn the_relay_starts_with_the_compose_overrides_settings() {
    let (site, compose) = (Site::default(), page("packaging/docker-compose.override.yml"));
    let variables = compose
        .lines()
        .filter_map(|line| line.trim().split_once(": "))
        .filter(|(name, _)| name.starts_with("BECKON_"));
    let mut command = site.program(Program::Relay);
    command.envs(variables.map(|(name, value)| (name, value.trim_matches('"'))));
    let relay = Namespace::default().enter(|| Process::start(&mut command));
    relay.wait_for("ready");
    for port in [50001, 8081, 9505, 8080] {
        relay.wait_for(&format!("[::]:{port}"));
    }
}
