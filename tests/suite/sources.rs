//! Collecting from servers, and into file systems, that are less kind than usual.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use beckon_tests::{Agent, Answer, Cli, Process, Program, Relay, Sandbox, WebServer, copy_tree};
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::assert_outcome;
use crate::collecting::{Scene, tree};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn only_the_folder_that_was_named_counts_as_done() {
    let sandbox = Sandbox::default();
    let scene = Scene::new(&sandbox);
    copy_tree(&sandbox.path("site"), &sandbox.path("copy"));
    sandbox.write("copy/first.txt", "another shop's");
    scene.cli.run("publish copy").ok();
    let [_, later] = [(); 2].map(|()| scene.publish(&[("first.txt", b"ours")]));
    let outcome = scene.collect("--published copy");
    assert_outcome(&outcome, "failed", "not published from the folder that was named");
    assert_eq!(outcome["content_version"], later);

    // A later version of the same folder will do.
    copy_tree(&sandbox.path("site"), &sandbox.path("earlier"));
    scene.publish(&[("first.txt", b"newer")]);
    assert_outcome(&scene.collect("--published earlier"), "done", "");
}

#[test]
fn what_a_server_calls_gzipped_is_unzipped_unless_it_is_itself_an_archive() {
    let sandbox = Sandbox::default();
    let scene = Scene::new(&sandbox);
    scene.publish(&[("menu.html", "<p>soup</p>".repeat(500).as_bytes()), ("logs.gz", &gzip(b"archive"))]);
    let folder = sandbox.path("site");
    scene.web.answer(move |asked| {
        let bytes = std::fs::read(folder.join(&asked.path)).unwrap();
        Answer::Body("\r\ncontent-encoding: gzip", if asked.path == "logs.gz" { bytes } else { gzip(&bytes) })
    });
    scene.assert_collects();
}

#[test]
fn a_captive_portal_is_named() {
    let sandbox = Sandbox::default();
    let scene = Scene::new(&sandbox);
    scene.web.answer(|_| Answer::Body("", b"<html><title>Guest WiFi</title></html>".into()));
    assert_outcome(
        &scene.collect("--ttl 4s"),
        "failed",
        r#"captive portal or a wrong address: "Guest WiFi""#,
    );
}

#[test]
#[ignore = "takes a minute"]
fn a_server_that_drips_does_not_hold_the_collection() {
    let sandbox = Sandbox::default();
    let scene = Scene::new(&sandbox);
    let has_dripped = AtomicBool::new(false);
    scene.web.answer(move |_| if has_dripped.swap(true, Relaxed) { Answer::Usual } else { Answer::Drip });
    assert_outcome(&scene.collect("--ttl 10m"), "done", "");
    assert!(scene.web.take_requests().len() > 1);
}

/// Mounts an exFAT disk at `usb` where only what it runs can see it, and lets go of it when that ends.
pub const ON_EXFAT: &str = r#"
    truncate -s 64M usb.img; mkfs.exfat usb.img > /dev/null; mkdir usb
    disk=$(losetup --find --show usb.img)
    mount.exfat-fuse -d "$disk" usb > /dev/null 2>&1 &
    # Killed while it is still mounted, the daemon would hang for ever, and so would every `sync` on the machine.
    (tail --pid $$ -s 0.1 -f /dev/null; umount --lazy usb) > /dev/null 2>&1 &
    until mountpoint -q usb; do sleep 0.02; done
    losetup --detach "$disk"
    exec "$0" run --state-dir state --config agent.toml"#;

#[test]
#[ignore = "needs root, exfat-fuse and exfatprogs"]
fn on_exfat_an_update_is_whole_or_changes_nothing() {
    let sandbox = Sandbox::default();
    let (relay, web) = (Relay::start(&sandbox, &["--pace", "1000"]), WebServer::start(&sandbox, "site"));
    let cli = Cli::init(&sandbox, &relay);
    let agent = Agent::join(
        &cli,
        "lobby",
        &format!("[collect]\nmanifest = '{}'\nlibrary = 'usb/library'", web.url("")),
    );
    let publish = |files: &[(&str, &str)]| {
        for old in tree(&sandbox.path("site")).into_keys().filter(|name| name != "manifest.json") {
            std::fs::remove_file(sandbox.path("site").join(old)).unwrap();
        }
        files.iter().for_each(|(name, content)| drop(sandbox.write(&format!("site/{name}"), content)));
        cli.run("publish site").ok();
        cli.outcome("collect-now --published site", "lobby")
    };
    sandbox.write("site/start", "");
    let mut command = sandbox.command("unshare");
    command.current_dir(&agent.folder).args(["--mount", "sh", "-ec", ON_EXFAT]).arg(Program::Agent.path());
    let running = Process::start(&mut command);
    running.wait_for(r#""event":"online""#);
    let library = format!("/proc/{}/cwd/usb/library", running.id());
    let held = || {
        tree(library.as_ref())
            .into_iter()
            .filter(|(name, _)| name != "manifest.json")
            .map(|(_, content)| content)
            .collect::<Vec<_>>()
    };

    for (name, content) in [("Ads/Promo.png", "one"), ("ads/promo.png", "one"), ("ADS/PROMO.png", "two!")] {
        assert_outcome(&publish(&[(name, content)]), "done", "");
        assert_eq!(held(), [content.as_bytes()]);
    }
    assert_outcome(&publish(&[("Logo.png", "upper"), ("logo.png", "lower")]), "failed", "are one name");
    assert_outcome(&publish(&[("a.png", "fine"), ("what?.png", "odd")]), "failed", "does not allow the name");
    assert_eq!(held(), [b"two!"]);
}
