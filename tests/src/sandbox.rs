//! A place for one test: a folder, and a loopback address that no other test uses.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;

use crate::Program;

pub struct Sandbox {
    folder: TempDir,
    /// Having its own address lets a test restart a server on the same port, with no race.
    pub ip: Ipv4Addr,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::at(loopback_address())
    }
}

pub(crate) fn loopback_address() -> Ipv4Addr {
    Ipv4Addr::new(127, rand::random_range(1..255), rand::random(), rand::random_range(1..255))
}

impl Sandbox {
    pub fn at(ip: Ipv4Addr) -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
        // The system's own may be in memory, where an agent refuses commands and an fsync costs nothing.
        let on_disk = crate::repository().join("target/sites");
        std::fs::create_dir_all(&on_disk).unwrap();
        Self { folder: tempfile::Builder::new().prefix("").tempdir_in(on_disk).unwrap(), ip }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    /// The lines of a file, of which a missing one has none.
    pub fn lines(&self, name: &str) -> Vec<String> {
        std::fs::read_to_string(self.path(name)).unwrap_or_default().lines().map(Into::into).collect()
    }

    pub fn free_address(&self) -> SocketAddr {
        TcpListener::bind((self.ip, 0)).unwrap().local_addr().unwrap()
    }

    /// One of Beckon's programs, run in this folder.
    pub fn program(&self, program: Program) -> Command {
        self.command(program.path())
    }

    /// Any program, run in this folder with none of the caller's settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env_clear().env("HOME", self.folder.path()).env("TZ", "UTC");
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command
    }
}

/// Copies a file, or a folder with all that it holds.
pub fn copy_tree(from: &Path, to: &Path) {
    for entry in walkdir::WalkDir::new(from) {
        let source = entry.unwrap().into_path();
        if source.is_file() {
            let target: PathBuf = to.iter().chain(source.strip_prefix(from).unwrap()).collect();
            std::fs::create_dir_all(target.parent().unwrap()).unwrap();
            std::fs::copy(source, target).unwrap();
        }
    }
}
