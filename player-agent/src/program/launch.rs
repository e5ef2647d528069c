//! Starting a program, and saying why it did not start.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use beckon_agent_config::CommandLine;
use beckon_proto::text::printable;
use rustix::fs::{Access, access};
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::process::Command;

#[expect(unsafe_code, reason = "only the child itself can ask to die with its parent")]
pub fn command(line: &CommandLine) -> Command {
    let mut command = Command::new(&line.path);
    // Only the agent speaks to systemd for the service.
    command.args(&line.arguments).env_remove("NOTIFY_SOCKET");
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command
}

/// The file that a command line names, if there is one.
fn find(line: &CommandLine) -> Option<PathBuf> {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let folders = if line.path.contains('/') {
        vec![PathBuf::new()]
    } else {
        std::env::split_paths(&search_path).collect()
    };
    folders.into_iter().map(|folder| folder.join(&line.path)).find(|path| path.is_file())
}

/// What can be seen to keep a program from starting, without trying.
pub fn flaw(line: &CommandLine) -> Option<String> {
    let Some(path) = find(line) else { return Some("there is no such program".into()) };
    if access(&path, Access::EXEC_OK).is_err() {
        return Some("it is not executable by the agent's user".into());
    }
    let mut first_line = String::new();
    BufReader::new(File::open(path).ok()?.take(256)).read_line(&mut first_line).ok()?;
    let interpreter = first_line.strip_prefix("#!")?.split_whitespace().next()?;
    if first_line.ends_with("\r\n") {
        return Some("it has Windows (CRLF) line ends, which spoil its #! line; save it with LF".into());
    }
    (!Path::new(interpreter).exists())
        .then(|| format!("its interpreter, {}, is missing", printable(interpreter)))
}

/// The system says "no such file" also when it is a script's interpreter that is missing.
pub fn explain(line: &CommandLine, error: &io::Error) -> String {
    format!("cannot run {}: {}", line.path, flaw(line).unwrap_or_else(|| error.to_string()))
}
