//! `publish`.

use std::path::Path;

use anyhow::Result;
use indicatif::DecimalBytes;
use serde_json::json;

use super::exit::Exit;
use super::invocation::Invocation;
use crate::fleet::publish;
use crate::fleet::text::count;

pub fn run(cli: &Invocation, folder: &Path) -> Result<Exit> {
    let published = publish::publish(&cli.open_home_caught_up()?, folder)?;
    let files = count(published.files, "file");
    let size = DecimalBytes(published.bytes);
    cli.confirm(
        format_args!("Published version {}: {files}, {size}.", published.version),
        &json!(published),
    )?;
    Ok(Exit::AllWell)
}
