//! A `beckon-agent` with a folder of its own.

use std::path::PathBuf;
use std::process::Command;
use std::time::UNIX_EPOCH;

use beckon_proto::keys::SealingKey;
use serde_json::Value;

use crate::{Cli, Process, Program, Sandbox, run};

pub struct Agent<'a> {
    sandbox: &'a Sandbox,
    pub name: String,
    /// Its programs run here, and its state is in `state` below.
    pub folder: PathBuf,
}

impl<'a> Agent<'a> {
    /// Programs that append each instruction to the file `ran`.
    pub const RECORDER: &'static str = r#"
        collect.command = ["sh", "-c", "cat >> ran"]
        hook.command = ["sh", "-c", "cat >> ran"]
        commands.note = ["sh", "-c", "cat >> ran"]
    "#;

    pub fn new(sandbox: &'a Sandbox, name: &str, config: &str) -> Self {
        let agent = Self { sandbox, name: name.into(), folder: sandbox.path(name) };
        agent.configure(config);
        agent
    }

    pub fn join(cli: &Cli<'a>, name: &str, config: &str) -> Self {
        let agent = Self::new(cli.sandbox, name, config);
        run(agent.command(&["join", &cli.run("invite").ok(), "--name", name]).args(["--deadline", "2m"]))
            .ok();
        agent
    }

    pub fn configure(&self, config: &str) {
        self.write("agent.toml", config);
    }

    pub fn write(&self, file: &str, content: &str) {
        self.sandbox.write(&format!("{}/{file}", self.name), content);
    }

    pub fn lines(&self, file: &str) -> Vec<String> {
        self.sandbox.lines(&format!("{}/{file}", self.name))
    }

    /// The instructions that [`Self::RECORDER`] has been given.
    pub fn ran(&self) -> Vec<Value> {
        self.lines("ran").iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// How long after its set time a program wrote the instruction that ends `file`.
    /// The time of a file comes from the kernel, whatever clock its writer has.
    pub fn lateness_ms(&self, file: &str) -> f64 {
        let instruction: Value = self.lines(file).last().unwrap().parse().unwrap();
        let written = self.folder.join(file).metadata().unwrap().modified().unwrap();
        let written_ms = written.duration_since(UNIX_EPOCH).unwrap().as_secs_f64() * 1000.0;
        written_ms - instruction["actAt"].as_f64().unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.sandbox.program(Program::Agent);
        command.current_dir(&self.folder).env("BECKON_STATE_DIR", "state").args(arguments);
        command
    }

    pub fn run_command(&self) -> Command {
        self.command(&["run", "--config", "agent.toml"])
    }

    /// The same with another clock, as libfaketime writes it: `+30`, or `@1970-01-01 00:00:10`.
    pub fn run_command_at(&self, time: &str) -> Command {
        let mut command = self.run_command();
        command.envs(fake_clock(time));
        command
    }

    /// Returns once it is online.
    pub fn start(&self) -> Process {
        let process = Process::start(&mut self.run_command());
        process.wait_for(r#""event":"online""#);
        process
    }

    pub fn status(&self) -> Value {
        self.status_with(&[])
    }

    pub fn status_with(&self, flags: &[&str]) -> Value {
        run(self.command(&["status", "--json"]).args(flags)).exits(0).json()
    }

    pub fn channel(&self) -> String {
        self.status()["channel"].as_str().unwrap().into()
    }

    pub fn sealing_key(&self) -> SealingKey {
        SealingKey::parse(self.status()["public_key"].as_str().unwrap()).unwrap()
    }
}

/// The variables that give a program another wall clock.
pub fn fake_clock(time: &str) -> [(&str, &str); 4] {
    [
        ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1"),
        ("FAKETIME", time),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ("NO_FAKE_STAT", "1"),
    ]
}
