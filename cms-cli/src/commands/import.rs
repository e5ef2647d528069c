//! `display import` and `display export`.

use std::fs::File;
use std::io::{Read, Write};

use anyhow::{Context, Result};
use serde_json::json;

use super::arguments::ImportArguments;
use super::exit::Exit;
use super::invocation::Invocation;
use super::print;
use crate::fleet::import::{
    self, CmsVersion, ImportReport, ImportRequest, ImportSource, PlanLine, Verb, XiboLogin,
};
use crate::fleet::{Home, SecretSource};

pub fn import(cli: &Invocation, home: &mut Home, arguments: ImportArguments) -> Result<Exit> {
    let cms_version = arguments.cms_version.as_deref().map(CmsVersion::parse).transpose()?;
    let dry_run = arguments.dry_run;
    let report = import::import(home, ImportRequest { source: source_of(arguments)?, cms_version, dry_run })?;
    if cli.json {
        print::json(&json!(report))?;
    } else {
        print_report(&report)?;
    }
    if report.rows.is_empty() {
        print::note("the source lists no displays");
    }
    Ok(if report.count(Verb::Bad) > 0 { Exit::NotAllSucceeded } else { Exit::AllWell })
}

pub fn export(cli: &Invocation, home: &Home) -> Result<()> {
    let rows = import::export(home)?;
    if cli.json {
        return print::json(&json!(rows));
    }
    Ok(std::io::stdout().write_all(&import::to_csv(rows)?)?)
}

fn source_of(arguments: ImportArguments) -> Result<ImportSource> {
    let name = arguments.source;
    if name.starts_with("http://") || name.starts_with("https://") {
        return Ok(ImportSource::Xibo(XiboLogin {
            address: name,
            client_id: arguments.client_id.context("a Xibo CMS needs --client-id")?,
            client_secret: SecretSource {
                file: arguments.client_secret_file,
                variable: "XIBO_CLIENT_SECRET",
            },
        }));
    }
    let reader: Box<dyn Read> = if name == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(File::open(&name).with_context(|| format!("cannot import {name}"))?)
    };
    Ok(ImportSource::Document { name, reader })
}

fn print_report(report: &ImportReport) -> Result<()> {
    let cells =
        |row: &PlanLine| [row.verb.as_str().into(), row.place.clone(), row.name.clone(), row.detail.clone()];
    print::columns(report.rows.iter().filter(|row| row.verb != Verb::Same).map(cells))?;
    let lead = if report.dry_run { "Nothing was changed. It would be" } else { "Imported" };
    print::line(format_args!(
        "{lead}: {} added, {} changed, {} unchanged, {} skipped, {} bad.",
        report.count(Verb::Add),
        report.count(Verb::Change),
        report.count(Verb::Same),
        report.count(Verb::Skip),
        report.count(Verb::Bad),
    ))
}
