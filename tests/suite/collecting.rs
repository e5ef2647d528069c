//! Publishing a folder, and collecting it from a web server.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use beckon_proto::manifest::{File, Manifest, Sha256};
use beckon_tests::{Agent, Answer, Asked, Cli, Process, Relay, Sandbox, WebServer, until};
use serde_json::Value;

use crate::assert_outcome;

/// Every visible file below `folder`, by its name there.
pub fn tree(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let shown = walkdir::WalkDir::new(folder)
        .min_depth(1)
        .into_iter()
        .filter_entry(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let files = shown.map(Result::unwrap).filter(|entry| entry.file_type().is_file());
    files
        .map(|file| {
            (
                file.path().strip_prefix(folder).unwrap().to_str().unwrap().into(),
                std::fs::read(file.path()).unwrap(),
            )
        })
        .collect()
}

pub struct Scene<'a> {
    sandbox: &'a Sandbox,
    pub cli: Cli<'a>,
    pub web: WebServer,
    agent: Agent<'a>,
    running: Process,
    _relay: Relay,
}

impl<'a> Scene<'a> {
    /// An agent that has made its first collection, of one file.
    pub fn new(sandbox: &'a Sandbox) -> Self {
        let (relay, web) = (Relay::start(sandbox, &["--pace", "1000"]), WebServer::start(sandbox, "site"));
        let cli = Cli::init(sandbox, &relay);
        let config = format!(
            "[collect]\nmanifest = '{}'\nlibrary = 'library'\nafter = ['sh', '-c', 'cat >> ran']",
            web.url("")
        );
        let agent = Agent::join(&cli, "lobby", &config);
        sandbox.write("site/first.txt", "first");
        cli.run("publish site").ok();
        let scene = Self { sandbox, running: agent.start(), cli, web, agent, _relay: relay };
        scene.assert_collects();
        scene
    }

    pub fn publish(&self, files: &[(&str, &[u8])]) -> Value {
        files.iter().for_each(|(name, content)| drop(self.sandbox.write(&format!("site/{name}"), content)));
        self.cli.json("publish site", 0)["version"].take()
    }

    pub fn library(&self) -> BTreeMap<String, Vec<u8>> {
        tree(&self.agent.folder.join("library"))
    }

    pub fn collect(&self, flags: &str) -> Value {
        self.cli.outcome(&format!("collect-now {flags}"), "lobby")
    }

    /// Returns the requests that it took.
    #[track_caller]
    pub fn assert_collects(&self) -> Vec<Asked> {
        assert_outcome(&self.collect("--published site"), "done", "");
        assert_eq!(self.library(), tree(&self.sandbox.path("site")));
        self.web.take_requests()
    }
}

fn paths(requests: &[Asked]) -> Vec<&str> {
    let mut paths: Vec<_> = requests.iter().map(|asked| asked.path.as_str()).collect();
    paths.sort_unstable();
    paths
}

#[test]
fn only_what_changed_is_fetched_and_the_sender_learns_the_version() {
    let sandbox = Sandbox::default();
    let scene = Scene::new(&sandbox);
    let odd = "menus/déjeuner #1 + 50%?/メニュー & 'more'.txt";
    let version = scene.publish(&[(odd, b"soup"), ("empty", b""), (".git/config", b"hidden")]);
    assert_eq!(paths(&scene.assert_collects()), ["manifest.json", odd]);

    assert_eq!(scene.collect("")["content_version"], version);
    assert!(matches!(&scene.web.take_requests()[..], [only] if only.headers.contains_key("if-none-match")));
    until("the version is listed", || {
        (scene.cli.json("display list", 0)[0]["content_version"] == version).then_some(())
    });
    assert_eq!((scene.agent.ran().len(), &scene.agent.ran()[1]["contentVersion"]), (2, &version));

    std::fs::rename(sandbox.path("site/first.txt"), sandbox.path("site/renamed.txt")).unwrap();
    std::fs::remove_dir_all(sandbox.path("site/menus")).unwrap();
    std::fs::remove_file(sandbox.path("site/empty")).unwrap();
    assert!(
        scene.publish(&[("menus", b"now a file"), ("empty/inside", b"now a folder")]).as_u64()
            > version.as_u64()
    );
    assert_eq!(paths(&scene.assert_collects()), ["empty/inside", "manifest.json", "menus"]);

    sandbox.write("site/menus", "NOW A FILE");
    scene.cli.run("send collect-now --published site --all").fails_with("has changed since it was published");
    sandbox.write("site/menus", "now a file");
    scene.agent.write("library/menus", "scribbled on");
    assert_eq!(paths(&scene.assert_collects()), ["manifest.json", "menus"]);
}

#[test]
fn a_download_is_resumed_after_a_break_and_after_a_crash_and_is_unseen_until_whole() {
    let sandbox = Sandbox::default();
    let mut scene = Scene::new(&sandbox);
    let before = scene.library();
    let film: Vec<u8> = (0..300_000).map(|_| rand::random()).collect();
    scene.publish(&[("film", &film), ("first.txt", b"changed")]);
    scene.web.answer(|asked| match (asked.path.as_str(), asked.headers.get("range").map(String::as_str)) {
        ("film", Some("bytes=200000-")) => Answer::Status("503 Busy"),
        ("film", _) => Answer::BreakAfter(100_000),
        _ => Answer::Usual,
    });
    scene.cli.run("send collect-now --all --ttl 1h").ok();
    let is_resumed = |asked: &Asked| asked.headers.get("range").is_some_and(|range| range == "bytes=200000-");
    until("two thirds have come", || scene.web.take_requests().iter().any(is_resumed).then_some(()));
    scene.running.kill();
    assert_eq!(scene.library(), before);

    scene.web.answer(|_| Answer::Usual);
    scene.running = scene.agent.start();
    scene.cli.run("status --wait").ok();
    assert!(scene.assert_collects().iter().all(|asked| asked.path == "manifest.json" || is_resumed(asked)));
}

#[test]
fn a_stale_or_unfinished_upload_is_retried_and_never_counts_as_done() {
    let sandbox = Sandbox::default();
    let scene = Scene::new(&sandbox);
    let (before, old_manifest) =
        (scene.library(), std::fs::read(sandbox.path("site/manifest.json")).unwrap());
    sandbox.write("next/first.txt", "fresh");
    sandbox.write("next/manifest.json", &old_manifest);
    scene.cli.run("publish next").ok();
    let collect = || scene.collect("--published next --ttl 4s");
    assert_outcome(&collect(), "failed", "and not yet");
    assert!(scene.web.take_requests().len() > 1);

    std::fs::copy(sandbox.path("next/manifest.json"), sandbox.path("site/manifest.json")).unwrap();
    assert_outcome(&collect(), "failed", "cannot fetch first.txt: it does not match its checksum");
    assert_eq!(scene.library(), before);

    scene.web.take_requests();
    scene.cli.run("send collect-now --published next --all").ok();
    until("it has tried", || paths(&scene.web.take_requests()).contains(&"first.txt").then_some(()));
    sandbox.write("site/first.txt", "fresh");
    scene.cli.run("status --wait").ok();

    sandbox.write("site/manifest.json", &old_manifest);
    scene.agent.write("library/manifest.json", "so that the request is not conditional");
    assert_outcome(&scene.collect("--ttl 4s"), "failed", "older than the display's");
    assert_eq!(scene.library()["first.txt"], b"fresh");
}

#[test]
fn retry_after_is_honoured_and_does_not_overrule_someone_who_asks_again() {
    let sandbox = Sandbox::default();
    let scene = Scene::new(&sandbox);
    let count = AtomicUsize::new(0);
    scene.web.answer(move |_| match count.fetch_add(1, Relaxed) {
        0 => Answer::Status("429 Slow Down\r\nretry-after: 2"),
        1 => Answer::Usual,
        _ => Answer::Status(
            "503 Busy\r\ndate: Sat, 02 Jan 1999 09:00:00 GMT\r\nretry-after: Sat, 02 Jan 1999 10:00:00 GMT",
        ),
    });
    let requests = scene.assert_collects();
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(2));

    assert_outcome(&scene.collect(""), "failed", "asked to be left alone for 5");
    assert_eq!(scene.web.take_requests().len(), 1);
    scene.web.answer(|_| Answer::Usual);
    scene.assert_collects();
}

#[test]
fn files_that_the_agent_did_not_put_there_are_never_deleted_or_replaced() {
    let sandbox = Sandbox::default();
    let scene = Scene::new(&sandbox);
    for name in ["theirs", "seeded", "in the way"] {
        scene.agent.write(&format!("library/{name}"), "local");
    }
    scene.publish(&[("seeded", b"local")]);
    assert_outcome(&scene.collect("--published site"), "done", "");
    assert_eq!(paths(&scene.web.take_requests()), ["manifest.json"]);

    scene.publish(&[("in the way", b"published")]);
    assert_outcome(&scene.collect("--published site"), "failed", "the agent did not put it there");
    ["seeded", "in the way", "first.txt"]
        .into_iter()
        .for_each(|name| std::fs::remove_file(sandbox.path(&format!("site/{name}"))).unwrap());
    scene.publish(&[]);
    assert_outcome(&scene.collect("--published site"), "done", "");
    assert_eq!(
        scene.library().into_keys().collect::<Vec<_>>(),
        ["in the way", "manifest.json", "seeded", "theirs"]
    );
}

#[test]
fn a_manifest_that_is_forged_escapes_or_does_not_fit_changes_nothing() {
    let sandbox = Sandbox::default();
    let scene = Scene::new(&sandbox);
    let before = scene.library();
    std::os::unix::fs::symlink(sandbox.path("home"), scene.agent.folder.join("library/link")).unwrap();
    let signed = |name: &str, size| {
        let files =
            vec![File { name: name.parse().unwrap(), size, sha256: Sha256([0; 32]), executable: false }];
        Manifest { version: u64::from(u32::MAX), series: None, files }.sign(&scene.cli.signing_key())
    };
    for (manifest, reason) in [
        (signed("a", 1).replace(r#""size":1"#, r#""size":2"#), "altered, or is not signed"),
        (signed("a", 1).replace(r#""name":"a""#, r#""name":"../a""#), "begins with a dot"),
        (signed("link/a", 1), "link in the library is a symbolic link"),
        (signed("huge", 1 << 60), "not enough space"),
        ("<html>Log in to this hotspot</html>".into(), "in place of a manifest"),
    ] {
        sandbox.write("site/manifest.json", manifest);
        std::fs::File::open(sandbox.path("site/manifest.json"))
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
        assert_outcome(&scene.collect("--ttl 4s"), "failed", reason);
        assert_eq!(scene.library(), before);
    }
    scene.cli.run("publish site").fails_with("will not replace");
}

#[test]
#[ignore = "needs strace"]
fn each_file_is_synced_before_it_appears_and_before_the_manifest_does() {
    let sandbox = Sandbox::default();
    let mut scene = Scene::new(&sandbox);
    let mut strace = sandbox.command("strace");
    strace.args([
        "-f",
        "-y",
        "-o",
        "trace",
        "-e",
        "trace=fsync,/rename,/unlink,/open",
        "-p",
        &scene.running.id().to_string(),
    ]);
    let mut tracer = Process::start(&mut strace);
    tracer.wait_for("attached");
    scene.publish(&[("new/film", b"film")]);
    assert_outcome(&scene.collect("--published site"), "done", "");
    scene.running.stop();
    tracer.exit_status();

    let trace = sandbox.lines("trace");
    assert!(!trace.iter().any(|line| line.contains("first.txt")), "an unchanged file was opened");
    let mut rest = trace.iter();
    for step in [
        ["fsync", "/staging/"],
        ["rename", "library/new/film"],
        ["fsync", "library/new>"],
        ["rename", "library/manifest.json"],
        ["fsync", "library>"],
    ] {
        assert!(
            rest.any(|line| step.iter().all(|part| line.contains(part))),
            "{step:?} is missing or out of order"
        );
    }
}

#[test]
fn a_strangers_file_in_a_folder_that_must_go_leaves_the_last_good_content() {
    let sandbox = Sandbox::default();
    let scene = Scene::new(&sandbox);
    scene.publish(&[("menus/soup", b"soup")]);
    scene.assert_collects();
    scene.agent.write("library/menus/thumbnail", "theirs");
    let before = scene.library();
    std::fs::remove_dir_all(sandbox.path("site/menus")).unwrap();
    scene.publish(&[("menus", b"now a file")]);
    assert_outcome(&scene.collect("--published site"), "failed", "menus/thumbnail is in the library");
    assert_eq!(scene.library(), before);
}
