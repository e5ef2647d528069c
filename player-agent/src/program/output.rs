//! Keeping the end of a program's output, which is where an error is explained.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use beckon_agent_config::OutputPolicy;
use beckon_proto::Outcome;
use tokio::io::{AsyncReadExt, AsyncWriteExt, stderr};
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::time::timeout;

/// Begins an output whose start is left out.
const CUT: &str = "[…]";
const CHUNK_BYTES: usize = 64 * 1024;
/// How long to read on after an exit, since something that the program started may hold the pipe.
const DRAIN_LIMIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct OutputTail {
    /// Until it has closed.
    pipe: Option<pipe::Receiver>,
    is_logged: bool,
    /// One byte more than may be returned, if there was so much.
    tail: Vec<u8>,
}

impl OutputTail {
    pub fn attach(command: &mut Command, policy: OutputPolicy) -> io::Result<Self> {
        // The agent's own standard output is for events.
        command.stdout(io::stderr());
        if policy == OutputPolicy::Nothing {
            return Ok(Self::default());
        }
        let (reader, writer) = io::pipe()?;
        if policy == OutputPolicy::Everything {
            command.stdout(writer.try_clone()?);
        }
        command.stderr(writer);
        let pipe = Some(pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?);
        Ok(Self { pipe, is_logged: policy != OutputPolicy::Everything, tail: Vec::new() })
    }

    /// Reads until the pipe closes.
    pub async fn read(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        let mut chunk = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
            self.tail.extend_from_slice(&chunk[..length]);
            self.tail.drain(..self.tail.len().saturating_sub(Outcome::MAX_OUTPUT_BYTES + 1));
            if self.is_logged {
                drop(stderr().write_all(&chunk[..length]).await);
            }
        }
        self.pipe = None;
    }

    /// Call it once the program has ended. One read takes all that a pipe holds.
    pub async fn finish(mut self) -> String {
        drop(timeout(DRAIN_LIMIT, self.read()).await);
        if let Some(pipe) = self.pipe.take() {
            drop(pass_on(pipe));
        }
        end_of(&self.tail)
    }
}

/// A program in the background would die of a closed pipe. This reader lasts as long as it does, even if the agent does not.
fn pass_on(pipe: pipe::Receiver) -> io::Result<()> {
    Command::new("cat")
        .stdin(pipe.into_blocking_fd()?)
        .stdout(io::stderr())
        .process_group(0)
        .spawn()
        .map(drop)
}

/// Bytes that are not UTF-8 grow as they become text, so the cut comes afterwards.
fn end_of(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    if text.len() <= Outcome::MAX_OUTPUT_BYTES {
        return text.into();
    }
    let start = text.ceil_char_boundary(text.len() + CUT.len() - Outcome::MAX_OUTPUT_BYTES);
    format!("{CUT}{}", &text[start..])
}
