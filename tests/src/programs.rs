//! Finds the three programs, building them first so that a stale one is never tested.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

#[derive(Clone, Copy)]
pub enum Program {
    Relay,
    Cli,
    Agent,
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Builds the programs now, and lets cargo show its progress. Otherwise the first use builds them in silence.
pub fn build_with_progress() {
    folder(&[]);
}

/// `BECKON_TEST_PROGRAMS` names a folder of programs to test in place of this checkout's.
fn folder(cargo_flags: &[&str]) -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| match std::env::var_os("BECKON_TEST_PROGRAMS") {
        Some(folder) => folder.into(),
        None => build(cargo_flags),
    })
}

/// Returns the folder that holds them.
fn build(cargo_flags: &[&str]) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args(["build", "--workspace", "--bins"]).args(cargo_flags);
    // Cargo sets these for the running test, and some build scripts would take them for a change.
    let is_ours = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars().filter(|(name, _)| is_ours(name)) {
        cargo.env_remove(name);
    }
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    assert!(cargo.status().unwrap().success(), "the programs do not build");
    let folder = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    if folder.ends_with("deps") { folder.parent().unwrap().to_owned() } else { folder }
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Relay => "beckon-relay",
            Self::Cli => "beckon",
            Self::Agent => "beckon-agent",
        }
    }

    pub fn path(self) -> PathBuf {
        folder(&["--quiet"]).join(self.name())
    }
}
