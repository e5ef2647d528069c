//! A disk on which each sync takes 20 ms, never ends, or fails.

use std::path::PathBuf;
use std::process::Command;

use crate::preload::preload;
use crate::sandbox::Sandbox;

pub struct SlowDisk(PathBuf);

impl SlowDisk {
    /// Puts the program that `command` runs on such a disk.
    pub fn under(command: &mut Command, sandbox: &Sandbox) -> Self {
        preload(command, sandbox, "slow-disk", include_str!("slow_disk.c"));
        sandbox.write("slow-disk/syncs", "");
        let folder = sandbox.path("slow-disk");
        command.env("SLOW_DISK", &folder);
        Self(folder)
    }

    /// How many have begun.
    pub fn syncs(&self) -> u64 {
        self.0.join("syncs").metadata().unwrap().len()
    }

    pub fn hang(&self) {
        std::fs::write(self.0.join("hung"), "").unwrap();
    }

    pub fn fail(&self) {
        std::fs::write(self.0.join("failing"), "").unwrap();
    }

    pub fn recover(&self) {
        let faults = ["hung", "failing"].map(|fault| self.0.join(fault));
        for fault in faults.iter().filter(|fault| fault.exists()) {
            std::fs::remove_file(fault).unwrap();
        }
    }
}
