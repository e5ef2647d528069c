//! Running a configured program: with no shell, with the instruction on its standard input, and not for ever.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use beckon_proto::text::show_duration;
use beckon_proto::{Outcome, Verdict};
use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::config::{CommandLine, Handler};
use crate::device::Ending;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long to read on after an exit, since something that the program started may hold the pipe.
const LAST_WORDS: Duration = Duration::from_millis(100);
const CAPTURE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_CAPTURE_BYTES: u64 = 16 << 20;

pub async fn run(line: &CommandLine, handler: &Handler, json: &str) -> Ending {
    let (input, mut retries) = (format!("{json}\n"), handler.retries);
    loop {
        let ending = attempt(line, handler, &input).await.unwrap_or_else(|error| {
            Outcome::because(Verdict::Failed, format_args!("cannot run {}: {error}", line.path)).into()
        });
        if retries == 0 || ending.outcome.exit_status.is_none_or(|status| status == 0) {
            return ending;
        }
        retries -= 1;
        sleep(RETRY_PAUSE).await;
    }
}

/// Everything that a program prints, if it succeeds.
pub async fn capture(line: &CommandLine) -> anyhow::Result<Vec<u8>> {
    let spawned = command(line).stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
    let mut group = Group(spawned.with_context(|| format!("cannot run {}", line.path))?);
    let (mut stdout, mut bytes) =
        (group.0.stdout.take().context("it has no output")?.take(MAX_CAPTURE_BYTES), Vec::new());
    let finish = async {
        ensure!(
            (stdout.read_to_end(&mut bytes).await? as u64) < MAX_CAPTURE_BYTES,
            "{} printed 16 MiB or more",
            line.path
        );
        Ok(group.0.wait().await?)
    };
    let status = timeout(CAPTURE_TIMEOUT, finish).await.ok().transpose()?;
    match outcome_of(status, CAPTURE_TIMEOUT).reason {
        Some(reason) => bail!("{}: {reason}", line.path),
        None if bytes.is_empty() => bail!("{} printed nothing", line.path),
        None => Ok(bytes),
    }
}

/// A child that takes everything it started with it, if it is dropped while it runs.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// A program that outlived a killed agent would have no time limit, and would run beside its successor.
#[expect(unsafe_code, reason = "only the child itself can ask to die with its parent")]
fn command(line: &CommandLine) -> Command {
    let mut command = Command::new(&line.path);
    command.args(&line.arguments).process_group(0);
    // Only the agent speaks to systemd for the service.
    command.env_remove("NOTIFY_SOCKET");
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command
}

fn spawn(line: &CommandLine, handler: &Handler) -> io::Result<(Group, Option<pipe::Receiver>)> {
    let mut command = command(line);
    // The agent's own standard output is for events.
    command.stdin(Stdio::piped()).stdout(io::stderr());
    let mut output = None;
    if handler.returns_output {
        let (reader, writer) = io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        output = Some(pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?);
    }
    Ok((Group(command.spawn()?), output))
}

async fn attempt(line: &CommandLine, handler: &Handler, input: &str) -> io::Result<Ending> {
    let (mut group, mut output) = spawn(line, handler)?;
    let stdin = group.0.stdin.take();
    let mut tail = Vec::new();
    let talk = async {
        // A program need not read its input.
        let feed = async { stdin?.write_all(input.as_bytes()).await.ok() };
        tokio::join!(feed, keep_tail(&mut output, &mut tail));
        std::future::pending().await
    };
    let status = tokio::select! {
        status = timeout(handler.timeout, group.0.wait()) => status.ok().transpose()?,
        never = talk => never,
    };
    drop(group);
    let _ = timeout(LAST_WORDS, keep_tail(&mut output, &mut tail)).await;
    let output = handler.returns_output.then(|| String::from_utf8_lossy(&tail).into_owned());
    let was_killed = status.is_some_and(|status| status.signal().is_some());
    Ok(Ending { was_killed, ..Outcome { output, ..outcome_of(status, handler.timeout) }.clipped().into() })
}

/// Keeps the end of the output, which is where an error is explained.
async fn keep_tail(output: &mut Option<pipe::Receiver>, tail: &mut Vec<u8>) {
    let Some(output) = output else { return };
    let mut chunk = vec![0; Outcome::MAX_OUTPUT_BYTES];
    while let Ok(read @ 1..) = output.read(&mut chunk).await {
        tail.extend_from_slice(&chunk[..read]);
        tail.drain(..tail.len().saturating_sub(Outcome::MAX_OUTPUT_BYTES));
    }
}

/// `status` is absent if the time ran out.
fn outcome_of(status: Option<ExitStatus>, limit: Duration) -> Outcome {
    let failed = |reason| Outcome::because(Verdict::Failed, reason);
    let Some(status) = status else {
        return failed(format!("it was stopped at its time limit of {}", show_duration(limit)));
    };
    match status.code() {
        Some(0) => Outcome { exit_status: Some(0), ..Outcome::DONE },
        Some(code) => Outcome { exit_status: Some(code), ..failed(format!("it exited with status {code}")) },
        None => failed(format!("it was ended by {status}")),
    }
}
