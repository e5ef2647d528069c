//! A disk that can be filled.

use std::process::Command;

use crate::{Process, Program, Sandbox};

/// A small file system, mounted where only the relay and this holder see it.
pub struct SmallDisk(Process);

impl SmallDisk {
    pub fn mount(sandbox: &Sandbox) -> Self {
        let script = "mkdir disk && mount -t tmpfs -o size=4m small disk && echo mounted && exec cat";
        let holder = Process::start(sandbox.command("unshare").args(["--mount", "sh", "-c", script]));
        holder.wait_for("mounted");
        Self(holder)
    }

    pub fn program(&self, sandbox: &Sandbox, program: Program) -> Command {
        let mut command = sandbox.command("nsenter");
        command.args(["--mount", "--wd", "--target", &self.0.id().to_string()]).arg(program.path());
        command
    }

    pub fn fill(&self) -> String {
        let ballast = format!("/proc/{}/cwd/disk/ballast", self.0.id());
        assert_eq!(
            std::fs::write(&ballast, vec![1; 5 << 20]).unwrap_err().kind(),
            std::io::ErrorKind::StorageFull
        );
        ballast
    }
}
