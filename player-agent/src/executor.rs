//! Carries out a job.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use beckon_proto::{Outcome, Ttl, Verdict, to_json};
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::config::{CommandLine, Config, Handler, Target};
use crate::content::Collector;
use crate::device::{Ending, Job, Request, Task};
use crate::post::{Call, post};
use crate::program;
use beckon_link::error::{Kind, LinkError};

pub struct Performer {
    pub config: Config,
    pub collector: Option<Arc<Collector>>,
}

fn outcome_of(result: Result<()>) -> Outcome {
    result
        .map_or_else(|error| Outcome::because(Verdict::Failed, format_args!("{error:#}")), |()| Outcome::DONE)
}

async fn handle(handler: &Handler, call: Call<'_>) -> Ending {
    match &handler.target {
        Target::Run(line) => program::run(line, handler, call.json).await,
        Target::Post(url) => {
            post(url, &call, handler.timeout).await.unwrap_or_else(|error| outcome_of(Err(error))).into()
        }
    }
}

impl Performer {
    pub async fn perform(&self, Job { task, id, instruction, time_left, .. }: Job) -> Ending {
        let json = to_json(&instruction);
        let call = Call { json: &json, id, is_harmless: instruction.action.is_harmless(), time_left };
        let ending = match task {
            Task::Handle(handler) => Ok(handle(&handler, call).await),
            Task::Collect(request) => self.collect(request, time_left).await,
            Task::CollectThenHandle(request, handler) => {
                let started = Instant::now();
                match (self.collect(request, time_left).await, time_left.checked_sub(started.elapsed())) {
                    (Ok(collected), Some(left)) if collected.outcome.state == Verdict::Done => {
                        Ok(handle(&handler, Call { time_left: left, ..call }).await)
                    }
                    (Ok(collected), None) if collected.outcome.state == Verdict::Done => {
                        Ok(Outcome::because(
                            Verdict::Rejected,
                            "expired: it timed out while its layout was collected",
                        )
                        .into())
                    }
                    (failed, _) => failed,
                }
            }
            Task::Screenshot(line) => self.screenshot(&line).await.map(|()| Outcome::DONE.into()),
        };
        ending.unwrap_or_else(|error| outcome_of(Err(error)).into())
    }

    /// A collection is blocking code, on a thread that exists only while it runs.
    async fn with_collector<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Collector) -> T + Send + 'static,
    ) -> Result<T> {
        let collector = self.collector.clone().context("there is nowhere to collect from")?;
        Ok(spawn_blocking(move || work(&collector)).await?)
    }

    async fn collect(&self, request: Request, time_left: Duration) -> Result<Ending> {
        let (findings, result) =
            self.with_collector(move |collector| collector.collect(&request, time_left)).await?;
        let trouble = result.as_ref().err().map(|error| LinkError::of(error, Kind::Other));
        let mut outcome = outcome_of(result);
        if findings.has_news
            && let Err(error) = self.announce(findings.version).await
            && outcome.state == Verdict::Done
        {
            outcome = outcome_of(Err(error));
        }
        let mut remark = findings.remark;
        if let Some(line) = self.config.screenshot_program().filter(|_| findings.wants_screenshot) {
            remark =
                remark.or(self.screenshot(line).await.err().map(|error| format!("no screenshot: {error:#}")));
        }
        let outcome =
            Outcome { content_version: findings.version, reason: outcome.reason.or(remark), ..outcome }
                .clipped();
        Ok(Ending { outcome, was_killed: false, collect_again_in: findings.again_in, trouble })
    }

    /// Until this has worked, each collection tries it again.
    async fn announce(&self, version: Option<u64>) -> Result<()> {
        if let Some(handler) = self.config.after_collecting() {
            let json = to_json(&json!({"action": "contentChanged", "contentVersion": version}));
            let call = Call { json: &json, id: None, is_harmless: true, time_left: Ttl::DEFAULT.duration() };
            let outcome = handle(&handler, call).await.outcome;
            let reason = outcome.reason.unwrap_or_default();
            anyhow::ensure!(
                outcome.state == Verdict::Done,
                "the files are in place, but collect.after failed: {reason}"
            );
        }
        self.with_collector(Collector::note_announced).await?
    }

    async fn screenshot(&self, line: &CommandLine) -> Result<()> {
        let picture = program::capture(line).await?;
        self.with_collector(move |collector| collector.submit_screenshot(&picture)).await?
    }
}
