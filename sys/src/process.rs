//! How a program ends.

use std::io;
use std::process::ExitCode;

use beckon_proto::text::printable;
use tokio::signal::unix::{SignalKind, signal};

/// Turns the result of `main` into an exit status, with any error on one line.
pub fn exit_status(program: &str, result: anyhow::Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        // A reader such as `head` that has seen enough needs no message.
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            eprintln!("{program}: {}", printable(&format!("{error:#}")));
        }
        ExitCode::FAILURE
    })
}

/// Catches SIGTERM and SIGINT from now on. The future ends at the first.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
