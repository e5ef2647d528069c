//! A child process whose output can be waited for.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Condvar, Mutex};

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use serde_json::Value;

use crate::{PATIENCE, until};

#[derive(Default)]
struct Transcript {
    lines: Vec<String>,
    streams_ended: u8,
}

pub struct Process {
    name: String,
    child: Child,
    /// Standard output and standard error, together.
    transcript: Arc<(Mutex<Transcript>, Condvar)>,
}

impl Process {
    #[expect(unsafe_code, reason = "only the child itself can ask to die with its parent")]
    pub fn start(command: &mut Command) -> Self {
        // A benchmark aborts when it fails, and then nothing is dropped.
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let name = command.get_program().to_string_lossy().into_owned();
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let child = spawned.unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        let mut process = Self { name, child, transcript: Arc::default() };
        let (stdout, stderr) = (process.child.stdout.take().unwrap(), process.child.stderr.take().unwrap());
        process.record(stdout);
        process.record(stderr);
        process
    }

    fn record(&self, stream: impl Read + Send + 'static) {
        let shared = self.transcript.clone();
        std::thread::spawn(move || {
            let (transcript, changed) = &*shared;
            for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
                transcript.lock().unwrap().lines.push(String::from_utf8_lossy(&line).into_owned());
                changed.notify_all();
            }
            transcript.lock().unwrap().streams_ended += 1;
            changed.notify_all();
        });
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed so far.
    pub fn lines(&self) -> Vec<String> {
        self.transcript.0.lock().unwrap().lines.clone()
    }

    /// The lines so far that hold `text`.
    pub fn lines_with(&self, text: &str) -> Vec<String> {
        self.lines().into_iter().filter(|line| line.contains(text)).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_for_nth(1, text)
    }

    /// Waits for the `count`th line that holds `text`, and returns it.
    #[track_caller]
    pub fn wait_for_nth(&self, count: usize, text: &str) -> String {
        let find = |lines: &[String]| lines.iter().filter(|line| line.contains(text)).nth(count - 1).cloned();
        let (transcript, changed) = &*self.transcript;
        let is_early = |so_far: &mut Transcript| so_far.streams_ended < 2 && find(&so_far.lines).is_none();
        let found = find(
            &changed.wait_timeout_while(transcript.lock().unwrap(), PATIENCE, is_early).unwrap().0.lines,
        );
        found.unwrap_or_else(|| panic!("{} did not print {text:?} {count} time(s)", self.name))
    }

    pub fn say(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        // On a busy machine, the other threads run on until the one that takes the signal has its turn.
        if signal == Signal::STOP {
            crate::until("every thread has stopped", || self.is_stopped().then_some(()));
        }
    }

    fn is_stopped(&self) -> bool {
        let mut threads = std::fs::read_dir(format!("/proc/{}/task", self.id())).unwrap().flatten();
        threads.all(|thread| {
            let status = std::fs::read_to_string(thread.path().join("status"));
            status.is_ok_and(|status| status.contains("State:\tT"))
        })
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for it to end. A death by signal has no status.
    pub fn exit_status(&mut self) -> Option<i32> {
        until(&format!("{} exits", self.name), || self.child.try_wait().unwrap()).code()
    }

    /// Asks it to stop, and checks that it does so cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.exit_status(), Some(0), "{} did not stop cleanly", self.name);
    }

    /// A figure from `/proc/PID/status`, such as `VmRSS`, in that file's unit.
    pub fn status_figure(&self, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// Processor time so far, in hundredths of a second.
    pub fn cpu_ticks(&self) -> u64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        stat.rsplit(')')
            .next()
            .unwrap()
            .split(' ')
            .skip(12)
            .take(2)
            .map(|ticks| ticks.parse::<u64>().unwrap())
            .sum()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let lines = self.lines();
            eprintln!(
                "--- last lines of {}\n{}",
                self.name,
                lines[lines.len().saturating_sub(10)..].join("\n")
            );
        }
    }
}

/// What a program that has ended left behind.
#[derive(Debug)]
pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a program to its end, or kills it if it hangs.
pub fn run(command: &mut Command) -> Finished {
    let spawned = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let child = spawned.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    let (pid, (_running, ended)) = (Pid::from_child(&child), mpsc::channel::<()>());
    std::thread::spawn(move || {
        if ended.recv_timeout(2 * PATIENCE) == Err(RecvTimeoutError::Timeout) {
            kill_process(pid, Signal::KILL).unwrap();
        }
    });
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Finished { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

impl Finished {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    /// Its standard output, if it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout.trim_end().to_owned()
    }

    /// Checks that it failed with one line, which holds `cause`.
    #[track_caller]
    pub fn fails_with(self, cause: &str) {
        let stderr = self.exits(1).stderr;
        assert!(stderr.contains(cause) && stderr.lines().count() == 1, "expected {cause:?} in: {stderr}");
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:#?}"))
    }
}
