//! The commands, files and links that the documentation shows.

use std::path::{Path, PathBuf};

use beckon_tests::{Namespace, Process, Program, Sandbox, repository, run};
use walkdir::WalkDir;

pub fn page(name: &str) -> String {
    std::fs::read_to_string(repository().join(name)).unwrap()
}

/// The fenced blocks of a page that are in this language.
pub fn blocks(name: &str, language: &str) -> Vec<String> {
    blocks_in(&page(name), language)
}

pub fn blocks_in(text: &str, language: &str) -> Vec<String> {
    text.split("```")
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .map(Into::into)
        .collect()
}

pub fn path_with_programs() -> String {
    format!("{}:{}", Program::Cli.path().parent().unwrap().display(), std::env::var("PATH").unwrap())
}

/// Runs a page's commands where the default ports are free, and returns what they print.
fn run_as_typed(script: &str) -> String {
    let sandbox = Sandbox::default();
    // The first job in the background is the relay. A person types the next line after it has come up.
    let script = script.replacen("&\n", "& until ss -ltn | grep -q 50001; do sleep 0.05; done\n", 1);
    let script = format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}");
    let mut shell = sandbox.command("bash");
    shell.env("PATH", path_with_programs()).args(["-ec", &script]);
    Namespace::default().enter(|| run(&mut shell).ok())
}

#[test]
#[ignore = "needs root, for a network namespace in which the default ports are free"]
fn the_readmes_first_display_works_as_written() {
    let script = blocks("README.md", "sh").into_iter().find(|block| block.contains("beckon init")).unwrap();
    let output = run_as_typed(&script);
    assert!(output.contains("load average") && output.contains("1 done"), "{output}");
}

#[test]
#[ignore = "needs root, for a network namespace in which the default ports are free"]
fn the_guide_to_a_first_display_works_as_written() {
    let mut steps = blocks("docs/guides/first-display.md", "sh");
    steps.retain(|step| !step.starts_with("cargo build"));
    let output = run_as_typed(&steps.concat());
    // The command runs once while the agent is up, and once after waiting for it.
    assert_eq!(output.matches("load average").count(), 2, "{output}");
    assert!(output.contains("lobby  queued"), "{output}");
}

#[test]
fn the_example_configurations_are_valid() {
    let sandbox = Sandbox::default();
    let pages = [
        "reference/agent",
        "reference/content",
        "reference/images",
        "reference/releases",
        "guides/fleet-from-one-image",
        "guides/kiosk",
    ];
    let agents = pages.map(|name| blocks(&format!("docs/{name}.md"), "toml"));
    assert!(agents.iter().all(|configs| !configs.is_empty()));
    for config in agents.concat() {
        beckon_agent_config::Config::load(&sandbox.write("agent.toml", config)).unwrap();
    }
    // The packages' files show their examples as comments with no space.
    let uncommented = |name: &str| {
        page(&format!("packaging/services/{name}")).replace("\n# ", "\n## ").replace("\n#", "\n")
    };
    beckon_agent_config::Config::load(&sandbox.write("agent.toml", uncommented("agent.toml"))).unwrap();
    sandbox.write("relay.toml", uncommented("relay.toml"));
    run(sandbox.program(Program::Relay).args(["--config", "relay.toml", "check"])).ok();

    let alerts = blocks("docs/guides/alerts.md", "toml");
    beckon_agent_config::Config::load(&sandbox.write("agent.toml", &alerts[1])).unwrap();
    for webhook in [&alerts[0], &blocks("docs/reference/webhooks.md", "toml")[0]] {
        sandbox.write("relay.toml", webhook);
        run(sandbox.program(Program::Relay).args(["--config", "relay.toml", "check"])).ok();
    }

    sandbox.write("relay.toml", &blocks("docs/reference/relay.md", "toml")[0]);
    let report = run(sandbox.program(Program::Relay).args(["--config", "relay.toml", "check", "--json"]))
        .exits(0)
        .json();
    for setting in report["settings"].as_object().unwrap().keys() {
        assert!(
            page("docs/reference/relay.md").contains(&format!("`{setting}`")),
            "{setting} is not documented"
        );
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

/// The Markdown files at the top of the repository and under `docs/`.
fn markdown_files() -> Vec<PathBuf> {
    let top = WalkDir::new(repository()).max_depth(1);
    top.into_iter()
        .chain(WalkDir::new(repository().join("docs")))
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .collect()
}

/// A Markdown file's text without its fenced blocks.
fn prose(file: &Path) -> String {
    std::fs::read_to_string(file).unwrap().split("```").step_by(2).collect()
}

/// The anchor that GitHub gives each heading: "## 2. Run `check`" has `2-run-check`.
fn anchors(file: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    prose(file).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

/// Whether a relative `link` in `file` leads to something that exists.
fn resolves(file: &Path, link: &str) -> bool {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() { file.to_owned() } else { file.parent().unwrap().join(path) };
    target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|known| known == anchor))
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut checked = 0;
    let mut broken = Vec::new();
    for file in markdown_files() {
        for after_text in prose(&file).split("](").skip(1) {
            let (link, _) = after_text.split_once(')').unwrap();
            if link.contains("://") {
                continue;
            }
            checked += 1;
            if !resolves(&file, link) {
                broken.push(format!("{}: {link}", file.strip_prefix(repository()).unwrap().display()));
            }
        }
    }
    assert!(checked > 0, "no links were found");
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
}
