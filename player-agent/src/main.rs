use std::process::ExitCode;

use beckon_agent::cli::Arguments;
use clap::Parser;

fn main() -> ExitCode {
    beckon_sys::proxy::mend_variables("beckon-agent");
    beckon_sys::exit_status("beckon-agent", Arguments::parse().run())
}
