//! The commands and files that the documentation shows.

use beckon_tests::{Namespace, Process, Program, Sandbox, repository, run};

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

fn path_with_programs() -> String {
    format!("{}:{}", Program::Cli.path().parent().unwrap().display(), std::env::var("PATH").unwrap())
}

#[test]
#[ignore = "needs root, for a network namespace in which the default ports are free"]
fn the_readmes_first_display_works_as_written() {
    let sandbox = Sandbox::default();
    let script = blocks("README.md", "sh").into_iter().find(|block| block.contains("beckon init")).unwrap();
    // A person types the second line after the relay has come up.
    let script = script.replacen("&\n", "& until ss -ltn | grep -q 50001; do sleep 0.05; done\n", 1);
    let mut shell = sandbox.command("bash");
    shell.env("PATH", path_with_programs()).args(["-ec", &format!("trap 'kill $(jobs -p)' EXIT\n{script}")]);
    let output = Namespace::default().enter(|| run(&mut shell).ok());
    assert!(output.contains("load average") && output.contains("1 done"), "{output}");
}

#[test]
fn the_example_configurations_are_valid() {
    let sandbox = Sandbox::default();
    let agents = ["agent", "content", "images"].map(|name| blocks(&format!("docs/{name}.md"), "toml"));
    assert!(agents.iter().all(|configs| !configs.is_empty()));
    for config in agents.concat() {
        beckon_agent::config::Config::load(&sandbox.write("agent.toml", config)).unwrap();
    }
    // The packages' files show their examples as comments with no space.
    let uncommented = |name: &str| {
        page(&format!("packaging/services/{name}")).replace("\n# ", "\n## ").replace("\n#", "\n")
    };
    beckon_agent::config::Config::load(&sandbox.write("agent.toml", uncommented("agent.toml"))).unwrap();
    sandbox.write("relay.toml", uncommented("relay.toml"));
    run(sandbox.program(Program::Relay).args(["--config", "relay.toml", "check"])).ok();

    sandbox.write("relay.toml", &blocks("docs/relay.md", "toml")[0]);
    let report = run(sandbox.program(Program::Relay).args(["--config", "relay.toml", "check", "--json"]))
        .exits(0)
        .json();
    for setting in report["settings"].as_object().unwrap().keys() {
        assert!(page("docs/relay.md").contains(&format!("`{setting}`")), "{setting} is not documented");
    }
}

#[test]
#[ignore = "needs root, for a network namespace in which the default ports are free"]
fn the_containers_commands_work_with_the_compose_overrides_settings() {
    let sandbox = Sandbox::default();
    let [dockerfile, compose] =
        ["Dockerfile", "docker-compose.override.yml"].map(|name| page(&format!("packaging/{name}")));
    let instruction = |word: &str| dockerfile.lines().find_map(|line| line.strip_prefix(word)).unwrap();
    let in_volume =
        instruction("ENV ").replace(instruction("VOLUME "), sandbox.path("volume").to_str().unwrap());
    let variables: Vec<_> = (compose.lines().filter_map(|line| line.trim().split_once(": ")))
        .filter(|(name, _)| name.starts_with("BECKON_"))
        .map(|(name, value)| (name, value.trim_matches('"')))
        .chain(in_volume.split(' ').filter_map(|pair| pair.split_once('=')))
        .collect();
    let exec = |words: &str| {
        let words: Vec<String> = serde_json::from_str(words).unwrap();
        let mut command = sandbox.command(&words[0]);
        command.args(&words[1..]).env("PATH", path_with_programs()).envs(variables.iter().copied());
        command
    };
    Namespace::default().enter(|| {
        let mut relay = Process::start(&mut exec(instruction("CMD ")));
        relay.wait_for("ready");
        for port in instruction("EXPOSE ").split(' ') {
            relay.wait_for(&format!("[::]:{port}"));
        }
        run(&mut exec(instruction("HEALTHCHECK CMD "))).ok();
        run(&mut exec(r#"["beckon", "init", "--display-url", "tcp://relay.example:9505"]"#)).ok();
        run(&mut exec(r#"["beckon", "invite"]"#)).ok();
        relay.stop();
        assert_ne!(run(&mut exec(instruction("HEALTHCHECK CMD "))).status, Some(0));
    });
    assert!(
        sandbox.path("volume/relay/outbox.db").exists() && sandbox.path("volume/cli/registry.db").exists()
    );
}
