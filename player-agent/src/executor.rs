//! Carries out a job.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use beckon_link::error::{ErrorKind, LinkError};
use beckon_proto::{Outcome, Ttl, Verdict, to_json};
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::config::{CommandLine, Config, Handler, Target};
use crate::content::Collector;
use crate::device::{CollectRequest, Job, JobResult, Task};
use crate::post::{Call, post};
use crate::program;

/// Runs each [`Job`] to a [`JobResult`], and never fails itself. It decides nothing about what may run.
/// A reload makes a new one, so a running job keeps the configuration that it began with.
pub struct Executor {
    pub config: Config,
    pub collector: Option<Arc<Collector>>,
}

fn failed(error: &anyhow::Error) -> Outcome {
    Outcome::because(Verdict::Failed, format_args!("{error:#}"))
}

async fn run_handler(handler: &Handler, call: Call<'_>) -> JobResult {
    match &handler.target {
        Target::Run(line) => program::run(line, handler, call.json).await,
        Target::Post(url) => match post(url, &call, handler.timeout).await {
            Ok(outcome) => outcome.into(),
            Err(error) => failed(&error).into(),
        },
    }
}

impl Executor {
    pub async fn execute(&self, job: Job) -> JobResult {
        let Job { task, id, instruction, time_left, .. } = job;
        let json = to_json(&instruction);
        let call = Call { json: &json, id, is_harmless: instruction.action.is_harmless(), time_left };
        let result = match task {
            Task::Handle(handler) => Ok(run_handler(&handler, call).await),
            Task::Collect(request) => self.collect(request, time_left).await,
            Task::CollectThenHandle(request, handler) => {
                self.collect_then_handle(request, &handler, call).await
            }
            Task::Screenshot(line) => self.screenshot(&line).await.map(|()| Outcome::DONE.into()),
        };
        result.unwrap_or_else(|error| failed(&error).into())
    }

    async fn collect_then_handle(
        &self,
        request: CollectRequest,
        handler: &Handler,
        call: Call<'_>,
    ) -> Result<JobResult> {
        let started = Instant::now();
        let collected = self.collect(request, call.time_left).await?;
        if collected.outcome.state != Verdict::Done {
            return Ok(collected);
        }
        let Some(time_left) = call.time_left.checked_sub(started.elapsed()) else {
            let reason = "expired: it timed out while its layout was collected";
            return Ok(Outcome::because(Verdict::Rejected, reason).into());
        };
        Ok(run_handler(handler, Call { time_left, ..call }).await)
    }

    /// A collection is blocking code, on a thread that exists only while it runs.
    async fn with_collector<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Collector) -> T + Send + 'static,
    ) -> Result<T> {
        let collector = self.collector.clone().context("there is nowhere to collect from")?;
        Ok(spawn_blocking(move || work(&collector)).await?)
    }

    async fn collect(&self, request: CollectRequest, time_left: Duration) -> Result<JobResult> {
        let (report, result) =
            self.with_collector(move |collector| collector.collect(request, time_left)).await?;
        let error = result.as_ref().err().map(|error| LinkError::of(error, ErrorKind::Other));
        let mut outcome = match &result {
            Ok(()) => Outcome::DONE,
            Err(error) => failed(error),
        };
        // A collection that failed part of the way may have changed files too.
        if report.has_changes
            && let Err(error) = self.announce(report.version).await
            && result.is_ok()
        {
            outcome = failed(&error);
        }
        outcome.content_version = report.version;
        outcome.reason = outcome.reason.or(report.remark);
        if report.wants_screenshot
            && let Some(line) = self.config.screenshot_program()
            && let Err(error) = self.screenshot(line).await
        {
            outcome.reason.get_or_insert_with(|| format!("no screenshot: {error:#}"));
        }
        Ok(JobResult {
            outcome: outcome.clipped(),
            was_killed: false,
            collect_again_in: report.again_in,
            error,
        })
    }

    /// Until this has worked, each collection tries it again.
    async fn announce(&self, version: Option<u64>) -> Result<()> {
        if let Some(handler) = self.config.after_collecting() {
            let json = to_json(&json!({"action": "contentChanged", "contentVersion": version}));
            let call = Call { json: &json, id: None, is_harmless: true, time_left: Ttl::DEFAULT.duration() };
            let outcome = run_handler(&handler, call).await.outcome;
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
