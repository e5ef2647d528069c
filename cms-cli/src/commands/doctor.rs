//! `doctor`.

use anyhow::Result;
use beckon_sys::address::Addresses;
use serde_json::json;

use super::exit::Exit;
use super::invocation::Invocation;
use super::print;
use crate::fleet::doctor::{self, Severity, Step};

pub fn run(cli: &Invocation, display_urls: Option<Addresses>) -> Result<Exit> {
    let on_step = |step: &Step| if cli.json { Ok(()) } else { print_step(step) };
    let diagnosis = doctor::diagnose(&cli.config, cli.observer.clone(), display_urls, on_step)?;
    if cli.json {
        print::json(&json!(diagnosis))?;
    }
    Ok(if diagnosis.ok { Exit::AllWell } else { Exit::Failed })
}

fn print_step(step: &Step) -> Result<()> {
    let severity = match step.finding.severity {
        Severity::Ok => "ok",
        Severity::Note => "note",
        Severity::Error => "TROUBLE",
    };
    let name = step.name.replace('_', " ");
    let address = step.address.as_ref().map(|address| format!("{address}: ")).unwrap_or_default();
    print::line(format_args!("{severity:8} {name:11} {address}{}", step.finding.detail))?;
    if let Some(advice) = step.finding.advice {
        print::line(format_args!("{:20} try: {advice}", ""))?;
    }
    Ok(())
}
