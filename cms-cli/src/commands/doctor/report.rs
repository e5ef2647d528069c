//! What `doctor` found, printed step by step.

use std::fmt::Display;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::{Exit, print};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Ok,
    /// Worth knowing, and no failure.
    Note,
    Trouble,
}

#[derive(Serialize)]
pub struct Finding {
    state: State,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    advice: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round_trip_ms: Option<f64>,
}

impl Finding {
    pub fn ok(detail: impl Display) -> Self {
        Self { state: State::Ok, detail: format!("{detail:#}"), advice: None, round_trip_ms: None }
    }

    pub fn note(detail: impl Display, advice: &'static str) -> Self {
        Self { state: State::Note, advice: Some(advice), ..Self::ok(detail) }
    }

    pub fn trouble(detail: impl Display, advice: &'static str) -> Self {
        Self { state: State::Trouble, ..Self::note(detail, advice) }
    }
}

#[derive(Serialize)]
struct Step {
    step: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<String>,
    #[serde(flatten)]
    finding: Finding,
}

pub struct Report {
    as_json: bool,
    steps: Vec<Step>,
}

impl Report {
    pub fn new(as_json: bool) -> Self {
        Self { as_json, steps: Vec::new() }
    }

    /// Text goes out at once, since the next step may be a long wait.
    pub fn add(&mut self, step: &'static str, address: Option<&str>, finding: Finding) -> Result<()> {
        if !self.as_json {
            let state = match finding.state {
                State::Ok => "ok",
                State::Note => "note",
                State::Trouble => "TROUBLE",
            };
            let address = address.map(|address| format!("{address}: ")).unwrap_or_default();
            print::line(format_args!("{state:8} {:11} {address}{}", step.replace('_', " "), finding.detail))?;
            finding.advice.map(|advice| print::line(format_args!("{:20} try: {advice}", ""))).transpose()?;
        }
        self.steps.push(Step { step, address: address.map(Into::into), finding });
        Ok(())
    }

    pub fn finish(self) -> Result<Exit> {
        let is_well = self.steps.iter().all(|step| step.finding.state != State::Trouble);
        if self.as_json {
            print::json(&json!({"ok": is_well, "steps": self.steps}))?;
        }
        Ok(if is_well { Exit::AllWell } else { Exit::Failed })
    }
}
