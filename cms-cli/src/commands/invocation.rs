//! What the global options come to.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use serde_json::Value;

use super::arguments::Global;
use super::print;
use super::terminal::Terminal;
use crate::fleet::{self, Home, HomeConfig, Observer, SecretSource};

/// One run of the program.
pub struct Invocation {
    pub config: HomeConfig,
    pub observer: Arc<dyn Observer>,
    pub json: bool,
    interrupted: Arc<AtomicBool>,
}

impl Invocation {
    pub fn new(global: Global) -> Self {
        let config = HomeConfig {
            folder: global.home,
            relay_urls: global.relay,
            token: SecretSource { file: global.token_file, variable: "BECKON_TOKEN" },
            deadline: global.deadline,
        };
        let terminal = Terminal::default();
        let interrupted = terminal.interrupted.clone();
        Self { config, observer: Arc::new(terminal), json: global.json, interrupted }
    }

    /// Whether Ctrl-C has cut a wait short.
    pub fn was_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    pub fn open_home(&self) -> Result<Home> {
        Home::open(&self.config, self.observer.clone())
    }

    pub fn open_home_caught_up(&self) -> Result<Home> {
        let mut home = self.open_home()?;
        fleet::catch_up(&mut home)?;
        Ok(home)
    }

    /// Says what was done: as a sentence, or as JSON.
    pub fn confirm(&self, sentence: impl Display, json: &Value) -> Result<()> {
        if self.json { print::json(json) } else { print::line(sentence) }
    }
}
