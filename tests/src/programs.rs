//! Finds the three programs, building them first so that a stale one is never tested.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

#[derive(Clone, Copy)]
pub enum Program {
    Relay,
    Cli,
    Agent,
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args(["build", "--quiet", "--workspace", "--bins"]);
    // Cargo sets these for the running test, and some build scripts would take them for a change.
    let is_ours = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars().filter(|(name, _)| is_ours(name)) {
        cargo.env_remove(name);
    }
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    assert!(cargo.status().unwrap().success(), "the programs do not build");
    let folder = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    if folder.ends_with("deps") { folder.parent().unwrap().to_owned() } else { folder }
});

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Relay => "beckon-relay",
            Self::Cli => "beckon",
            Self::Agent => "beckon-agent",
        }
    }

    /// `BECKON_TEST_PROGRAMS` names a folder of programs to test in place of this checkout's.
    pub fn path(self) -> PathBuf {
        std::env::var_os("BECKON_TEST_PROGRAMS")
            .map_or_else(|| BUILT.clone(), PathBuf::from)
            .join(self.name())
    }
}
