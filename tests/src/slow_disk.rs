//! A disk on which each sync takes 20 ms, or never ends.

use std::path::PathBuf;
use std::process::Command;

use crate::process::run;
use crate::sandbox::Sandbox;

pub struct SlowDisk(PathBuf);

impl SlowDisk {
    /// Puts the program that `command` runs on such a disk.
    pub fn under(command: &mut Command, sandbox: &Sandbox) -> Self {
        let source = sandbox.write("slow-disk/shim.c", include_str!("slow_disk.c"));
        let library = source.with_extension("so");
        let flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o"];
        run(Command::new("cc").args(flags).arg(&library).arg(source)).ok();
        sandbox.write("slow-disk/syncs", "");
        let folder = sandbox.path("slow-disk");
        command.env("LD_PRELOAD", library).env("SLOW_DISK", &folder);
        Self(folder)
    }

    /// How many have begun.
    pub fn syncs(&self) -> u64 {
        self.0.join("syncs").metadata().unwrap().len()
    }

    pub fn hang(&self) {
        std::fs::write(self.0.join("hung"), "").unwrap();
    }

    pub fn recover(&self) {
        std::fs::remove_file(self.0.join("hung")).unwrap();
    }
}
