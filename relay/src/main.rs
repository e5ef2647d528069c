use std::process::ExitCode;

use anyhow::Result;
use beckon_host::{Clock, files, logging};
use beckon_relay::Listeners;
use beckon_relay::config::{self, Choices, Settings};

/// Bodies are allocated on one thread and freed on another, which the system's allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    beckon_host::exit_status("beckon-relay", run().map(|()| ExitCode::SUCCESS))
}

fn run() -> Result<()> {
    let arguments = config::command().get_matches();
    let choices = Choices::gather(&arguments)?;
    let settings = Settings::read(&choices)?;
    if let Some(("check", check)) = arguments.subcommand() {
        return choices.print(check.get_flag("json"));
    }
    logging::start(settings.log_level, settings.log_format);
    let _claim = files::claim_folder(&settings.data_dir, "beckon-relay")?;
    let listeners = Listeners::bind(&settings)?;
    let clock = Clock::start();
    let shard = beckon_relay::open_shard(&settings, clock.now())?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        beckon_relay::run(settings, listeners, shard, clock, beckon_host::stop_signal()?).await
    })
}
