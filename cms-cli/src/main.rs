use std::process::ExitCode;

use beckon_cli::arguments::Arguments;
use clap::Parser;

fn main() -> ExitCode {
    beckon_sys::proxy::mend_variables("beckon");
    beckon_sys::exit_status("beckon", beckon_cli::run(Arguments::parse()).map(Into::into))
}
