//! The `beckon` command, with a home of its own.

use std::path::PathBuf;
use std::process::Command;

use beckon_proto::keys::SigningKey;
use serde_json::Value;

use crate::{Finished, Program, Relay, Sandbox, run};

pub struct Cli<'a> {
    pub sandbox: &'a Sandbox,
    pub home: PathBuf,
}

impl<'a> Cli<'a> {
    /// A new fleet that uses ZeroMQ throughout.
    pub fn init(sandbox: &'a Sandbox, relay: &Relay) -> Self {
        Self::init_at(sandbox, &relay.url("cms_zmq"), &relay.url("display_zmq"))
    }

    pub fn init_at(sandbox: &'a Sandbox, relay_url: &str, display_url: &str) -> Self {
        let cli = Self { sandbox, home: sandbox.path("home") };
        cli.run(&format!("init --relay {relay_url} --display-url {display_url}")).ok();
        cli
    }

    /// `words` are split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.sandbox.program(Program::Cli);
        // A busy machine must not pass for a dead relay.
        command.env("BECKON_HOME", &self.home).env("BECKON_DEADLINE", "2m").args(words.split_whitespace());
        command
    }

    pub fn run(&self, words: &str) -> Finished {
        run(&mut self.command(words))
    }

    /// Runs with `--json`, and checks the exit status.
    #[track_caller]
    pub fn json(&self, words: &str, status: i32) -> Value {
        self.run(&format!("{words} --json")).exits(status).json()
    }

    /// Sends to one display, waits, and returns that display's entry in the report.
    #[track_caller]
    pub fn outcome(&self, instruction: &str, display: &str) -> Value {
        let finished = self.run(&format!("send {instruction} --display {display} --wait --json"));
        let entry = finished.json()["displays"][0].clone();
        finished.exits(if entry["state"] == "done" || entry["state"] == "sent" { 0 } else { 3 });
        entry
    }

    /// The CMS's key, for sealing what the command itself never would.
    pub fn signing_key(&self) -> SigningKey {
        let registry = rusqlite::Connection::open(self.home.join("registry.db")).unwrap();
        SigningKey::from_secret(
            &registry.query_row("SELECT signing_key FROM cms", [], |row| row.get(0)).unwrap(),
        )
    }
}
