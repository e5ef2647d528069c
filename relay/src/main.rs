use std::io::{Write, stdout};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use beckon_relay::config::{self, Arguments, RawConfig, Settings, Subcommand, WebhookCommand};
use beckon_relay::{Listeners, Reloader, backup};
use beckon_sys::files;
use beckon_sys::logging::Logging;
use clap::{ArgMatches, FromArgMatches};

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
    match Arguments::from_arg_matches(&arguments)?.subcommand {
        Some(Subcommand::Check { json }) => {
            raw.print(json)?;
            Listeners::check(&settings)
        }
        Some(Subcommand::Token) => Ok(writeln!(stdout(), "{}", beckon_relay::admin_token(&settings)?)?),
        Some(Subcommand::Backup { file }) => {
            backup::back_up(&settings, &file)?;
            Ok(writeln!(stdout(), "Backed up the outbox to {}.", file.display())?)
        }
        Some(Subcommand::Restore { file }) => restore(&settings, &file),
        Some(Subcommand::Webhook(WebhookCommand::Test)) => test_webhooks(&settings),
        None => serve(settings, raw, arguments),
    }
}

fn restore(settings: &Settings, file: &Path) -> Result<()> {
    let kept = match backup::restore(settings, file)? {
        Some(replaced) => format!(" The one that it replaced is kept as {}.", replaced.display()),
        None => String::new(),
    };
    Ok(writeln!(stdout(), "Restored the outbox.{kept}")?)
}

fn test_webhooks(settings: &Settings) -> Result<()> {
    ensure!(!settings.webhooks.is_empty(), "there is no [[webhook]] in the relay's file; see --config");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut have_all_worked = true;
    for (number, webhook) in (1..).zip(&settings.webhooks) {
        let tried = runtime.block_on(beckon_relay::test_webhook(webhook));
        have_all_worked &= tried.is_ok();
        let verdict = tried.map_or_else(|error| format!("{error:#}"), |()| "delivered".into());
        writeln!(stdout(), "Webhook {number}, at {}: {verdict}", webhook.host())?;
    }
    ensure!(have_all_worked, "not every webhook works");
    Ok(())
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
