use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use beckon_relay::config::{self, RawConfig, Settings};
use beckon_relay::{Listeners, Reloader, backup};
use beckon_sys::files;
use beckon_sys::logging::Logging;
use clap::ArgMatches;

/// Bodies are allocated on one thread and freed on another, which the system's allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    beckon_sys::proxy::mend_variables("beckon-relay");
    beckon_sys::exit_status("beckon-relay", run().map(|()| ExitCode::SUCCESS))
}

fn run() -> Result<()> {
    let arguments = config::command().get_matches();
    let raw = RawConfig::gather(&arguments)?;
    raw.become_service_user()?;
    let settings = Settings::read(&raw)?;
    let file = |arguments: &ArgMatches| arguments.get_one::<PathBuf>("file").cloned().unwrap_or_default();
    match arguments.subcommand() {
        Some(("check", check)) => {
            raw.print(check.get_flag("json")).and_then(|()| Listeners::check(&settings))
        }
        Some(("token", _)) => Ok(writeln!(stdout(), "{}", beckon_relay::admin_token(&settings)?)?),
        Some(("backup", arguments)) => {
            backup::back_up(&settings, &file(arguments))?;
            Ok(writeln!(stdout(), "Backed up the outbox to {}.", file(arguments).display())?)
        }
        Some(("restore", arguments)) => restore(&settings, &file(arguments)),
        _ => serve(settings, raw, arguments),
    }
}

fn restore(settings: &Settings, file: &Path) -> Result<()> {
    let kept = backup::restore(settings, file)?
        .map(|replaced| format!(" The one that it replaced is kept as {}.", replaced.display()));
    Ok(writeln!(stdout(), "Restored the outbox.{}", kept.unwrap_or_default())?)
}

fn serve(settings: Settings, raw: RawConfig, arguments: ArgMatches) -> Result<()> {
    let logging = Logging::start(settings.log_level, settings.log_format);
    let _claim = files::claim_folder(&settings.data_dir, "beckon-relay")?;
    let listeners = Listeners::bind(&settings)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended =
        runtime.block_on(beckon_relay::run(settings, listeners, Reloader { arguments, raw, logging }));
    // After a fault, the thread that serves displays is still running.
    runtime.shutdown_background();
    ended
}
