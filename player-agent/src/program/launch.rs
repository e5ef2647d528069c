//! Starting a program, and saying why it did not start.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use beckon_proto::text::printable;
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::process::Command;

use crate::config::CommandLine;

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
pub fn find(line: &CommandLine) -> Option<PathBuf> {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let folders = if line.path.contains('/') {
        vec![PathBuf::new()]
    } else {
        std::env::split_paths(&search_path).collect()
    };
    folders.into_iter().map(|folder| folder.join(&line.path)).find(|path| path.is_file())
}

/// The system says "no such file" also when it is a script's interpreter that is missing.
pub fn explain(line: &CommandLine, error: &io::Error) -> String {
    let first_line = find(line).and_then(|path| {
        let mut text = String::new();
        BufReader::new(File::open(path).ok()?.take(256)).read_line(&mut text).ok().map(|_| text)
    });
    let interpreter = first_line.as_deref().and_then(|text| text.strip_prefix("#!"));
    let cause = match (error.kind(), interpreter) {
        (io::ErrorKind::NotFound, Some(interpreter)) if interpreter.ends_with("\r\n") => {
            "it has Windows (CRLF) line ends, which spoil its #! line; save it with LF".to_owned()
        }
        (io::ErrorKind::NotFound, Some(interpreter)) => {
            format!("its interpreter, {}, is missing", printable(interpreter.trim()))
        }
        (io::ErrorKind::PermissionDenied, _) => format!("{error}; is it executable by the agent's user?"),
        _ => error.to_string(),
    };
    format!("cannot run {}: {cause}", line.path)
}
