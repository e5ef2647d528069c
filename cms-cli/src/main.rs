use std::process::ExitCode;

use beckon_cli::arguments::Arguments;
use clap::Parser;

fn main() -> ExitCode {
    beckon_host::proxy::mend_variables("beckon");
    beckon_host::exit_status("beckon", beckon_cli::run(Arguments::parse()).map(Into::into))
}
