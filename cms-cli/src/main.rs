use std::process::ExitCode;

use beckon_cli::arguments::Arguments;

fn main() -> ExitCode {
    beckon_sys::proxy::mend_variables("beckon");
    beckon_sys::exit_status("beckon", beckon_cli::run(Arguments::read()).map(Into::into))
}
