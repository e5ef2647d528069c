//! Running a configured program: with no shell, with the instruction on its standard input, and not for ever.

mod group;
mod launch;
mod output;

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use beckon_agent_config::{CommandLine, Handler, OutputPolicy};
use beckon_proto::text::show_duration;
use beckon_proto::{Outcome, Verdict};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use crate::device::JobResult;
use group::ProcessGroup;
pub use launch::flaw;
use output::OutputTail;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
const MAX_CAPTURE_BYTES: u64 = 16 << 20;

pub async fn run(line: &CommandLine, handler: &Handler, json: &str) -> JobResult {
    let input = format!("{json}\n");
    let mut retries = handler.retries;
    loop {
        let result = attempt(line, handler, &input)
            .await
            .unwrap_or_else(|error| Outcome::because(Verdict::Failed, launch::explain(line, &error)).into());
        if retries == 0 || result.outcome.exit_status.is_none_or(|status| status == 0) {
            return result;
        }
        retries -= 1;
        sleep(RETRY_PAUSE).await;
    }
}

async fn attempt(line: &CommandLine, handler: &Handler, input: &str) -> io::Result<JobResult> {
    let mut command = launch::command(line);
    let mut output = OutputTail::attach(&mut command, handler.output)?;
    if handler.output == OutputPolicy::File {
        command.stdout(Stdio::piped());
    }
    let mut group = ProcessGroup::spawn(command.stdin(Stdio::piped()))?;
    // It holds the pipe's other end.
    drop(command);
    let stdin = group.program.stdin.take();
    let talk = async {
        // A program need not read its input.
        let feed = async { stdin?.write_all(input.as_bytes()).await.ok() };
        tokio::join!(feed, output.read());
        std::future::pending().await
    };
    let mut file = None;
    let finish = async {
        // The pipe closes at the limit, which ends a program that prints without end.
        if let Some(stdout) = group.program.stdout.take() {
            stdout.take(MAX_CAPTURE_BYTES).read_to_end(file.insert(Vec::new())).await?;
        }
        group.wait().await
    };
    let status = tokio::select! {
        status = timeout(handler.timeout, finish) => status.ok().transpose()?,
        never = talk => never,
    };
    drop(group);
    let text = output.finish().await;
    let mut outcome = outcome_of(status, handler.timeout);
    if file.as_ref().is_some_and(|file| file.len() as u64 == MAX_CAPTURE_BYTES) {
        outcome = Outcome::because(Verdict::Failed, "it printed 16 MiB or more");
    }
    let file = file.filter(|_| outcome.state == Verdict::Done);
    let is_explanation = outcome.state != Verdict::Done && !text.is_empty();
    outcome.output = (handler.output == OutputPolicy::Everything || is_explanation).then_some(text);
    let was_killed = status.is_some_and(|status| status.signal().is_some());
    Ok(JobResult { was_killed, file, ..outcome.into() })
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
