//! A program and all that it starts. Until the program has ended, none of them outlives the agent: they would
//! have no time limit, and would run beside its successor.

use std::io;
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// Waits on a pipe that only the agent holds, and kills its own process group if that closes.
const GUARD: &str = "trap '' HUP INT TERM; read -r _ || kill -s KILL 0";

pub struct ProcessGroup {
    pub program: Child,
    guard: Option<Child>,
}

impl ProcessGroup {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let program = command.process_group(0).spawn()?;
        let mut guard = Command::new("/bin/sh");
        guard.args(["-c", GUARD]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // The program has begun, so a guard that cannot start must not make it count as not run.
        let guard = program.id().and_then(|id| guard.process_group(id.cast_signed()).spawn().ok());
        Ok(Self { program, guard })
    }

    /// What the program has left running then stays.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.program.wait().await?;
        if let Some(guard) = &mut self.guard {
            drop(guard.kill().await);
        }
        Ok(status)
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.program.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}
