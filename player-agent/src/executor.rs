//! Carries out a job.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use beckon_agent_config::{Config, Handler, Target};
use beckon_link::error::{ErrorKind, LinkError};
use beckon_proto::returned_file::{FileKey, MAX_FILE_BYTES};
use beckon_proto::store::PushedConfig;
use beckon_proto::{Action, Outcome, Ttl, Verdict, to_json};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::content::{CollectReport, Collector};
use crate::device::{CollectRequest, Job, JobResult, Task};
use crate::post::{Call, post};
use crate::{configurator, program};

/// Once may be a power cut. More, and the release itself is what brings the device down.
const MAX_TRIES_CUT_SHORT: u32 = 2;

/// Runs each [`Job`] to a [`JobResult`], and never fails itself. It decides nothing about what may run.
/// A reload makes a new one, so a running job keeps the configuration that it began with.
pub struct Executor {
    pub config: Config,
    /// The same, without any that was pushed.
    pub own_config: Config,
    pub collector: Option<Arc<Collector>>,
    /// Held from a collection's start until the player has been told. Each executor has the same one.
    pub collecting: Arc<Mutex<()>>,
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

fn encrypt_file(mut result: JobResult, action: &Action, key: Option<FileKey>) -> Result<JobResult> {
    let Some(file) = &result.file else { return Ok(result) };
    let size = file.len();
    ensure!(size > 0 || *action != Action::ScreenShot, "its program printed no picture");
    let key = key.context("it ran, but its sender gave no key for a file")?;
    ensure!(size <= MAX_FILE_BYTES, "it ran, but its file has {size} bytes, and the limit is 4 MiB");
    result.outcome.reason = Some(format!("it returned a file of {size} bytes"));
    result.file = Some(key.encrypt(file, &mut rand::rng()));
    Ok(result)
}

impl Executor {
    pub async fn execute(&self, job: Job) -> JobResult {
        let Job { task, id, mut instruction, time_left, .. } = job;
        // No handler has any use for it.
        let file_key = instruction.file_key.take();
        let json = to_json(&instruction);
        let call = Call { json: &json, id, is_harmless: instruction.action.is_harmless(), time_left };
        let result = match task {
            // A slot has nobody to return a file to.
            Task::Handle(handler) if id.is_none() => Ok(run_handler(&handler, call).await),
            Task::Handle(handler) => {
                encrypt_file(run_handler(&handler, call).await, &instruction.action, file_key)
            }
            Task::Collect(request) => self.collect(request, time_left).await,
            Task::CollectThenHandle(request, handler) => {
                self.collect_then_handle(request, &handler, call).await
            }
            Task::Screenshot(handler) => self.screenshot(&handler).await.map(|()| Outcome::DONE.into()),
            Task::Configure { pushed, last_good } => self.fetch_config(pushed, last_good).await,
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
        let _turn = self.collecting.lock().await;
        let (report, result) =
            self.with_collector(move |collector| collector.collect(request, time_left)).await?;
        if report.is_on_trial && result.is_ok() {
            return self.try_release(&report).await;
        }
        let error = result.as_ref().err().map(|error| LinkError::of(error, ErrorKind::Other));
        let mut outcome = match &result {
            Ok(()) => Outcome::DONE,
            Err(error) => failed(error),
        };
        // A collection that failed part of the way may have changed files too.
        if !report.is_on_trial
            && let Err(error) = self.announce(&report).await
            && result.is_ok()
        {
            outcome =
                Outcome::because(Verdict::Failed, format_args!("the files are in place, but {error:#}"));
        }
        outcome.content_version = report.version;
        outcome.reason = outcome.reason.or(report.remark);
        if report.wants_screenshot
            && let Some(handler) = self.config.screenshot_handler()
            && let Err(error) = self.screenshot(&handler).await
        {
            outcome.reason.get_or_insert_with(|| format!("no screenshot: {error:#}"));
        }
        let releases = report.releases;
        Ok(JobResult { collect_again_in: report.again_in, error, releases, ..outcome.clipped().into() })
    }

    /// Tells the player of a release that is on trial. If that fails, the last good one goes back.
    async fn try_release(&self, report: &CollectReport) -> Result<JobResult> {
        let told = match report.tries_cut_short {
            ..MAX_TRIES_CUT_SHORT => self.announce(report).await,
            times => Err(anyhow!("the agent stopped {times} times while collect.after ran")),
        };
        let has_passed = told.is_ok();
        let (releases, ended) = self.with_collector(move |collector| collector.end_trial(has_passed)).await?;
        let Err(cause) = told else {
            let outcome = ended.map_or_else(|error| failed(&error), |()| Outcome::DONE);
            return Ok(JobResult { releases, ..outcome.into() });
        };
        let restored =
            CollectReport { releases: releases.clone(), has_changes: true, ..CollectReport::default() };
        let reason = match ended {
            Err(error) => format!("{cause:#}; what it had before is not back yet: {error:#}"),
            Ok(()) => match self.announce(&restored).await {
                Ok(()) => format!("undone, since {cause:#}"),
                Err(_) => format!("undone, since {cause:#}; it fails for what the display had before, too"),
            },
        };
        Ok(JobResult { releases, ..JobResult::undone(reason) })
    }

    /// Tells the player of any change. Until this has worked, each collection tries it again.
    async fn announce(&self, report: &CollectReport) -> Result<()> {
        if !report.has_changes {
            return Ok(());
        }
        if let Some(handler) = self.config.after_collecting() {
            let mut change = json!({"action": "contentChanged", "contentVersion": report.version});
            if let Some(releases) = &report.releases {
                change["release"] = json!(releases.current);
            }
            let json = to_json(&change);
            let call = Call { json: &json, id: None, is_harmless: true, time_left: Ttl::DEFAULT.duration() };
            let result = run_handler(&handler, call).await;
            ensure!(result.outcome.state == Verdict::Done, "collect.after failed: {}", result.cause());
        }
        self.with_collector(Collector::note_announced).await?
    }

    async fn fetch_config(&self, pushed: Option<PushedConfig>, last_good: String) -> Result<JobResult> {
        let mut text = String::new();
        if let Some(pushed) = pushed {
            let own = self.own_config.clone();
            let in_use = self.config.clone();
            text = spawn_blocking(move || configurator::fetch(&pushed, last_good, &own, &in_use)).await??;
        }
        Ok(JobResult { config: Some(text), ..Outcome::DONE.into() })
    }

    async fn screenshot(&self, handler: &Handler) -> Result<()> {
        let call = Call { json: "", id: None, is_harmless: true, time_left: handler.timeout };
        let mut result = run_handler(handler, call).await;
        let picture =
            result.file.take().with_context(|| format!("screenshot.command: {}", result.cause()))?;
        ensure!(!picture.is_empty(), "screenshot.command printed nothing");
        self.with_collector(move |collector| collector.submit_screenshot(&picture)).await?
    }
}
