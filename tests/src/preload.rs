//! Putting a small C library under a program, in place of some calls to the system.

use std::process::Command;

use crate::process::run;
use crate::sandbox::Sandbox;

/// Builds `source` in the sandbox's `folder`.
pub(crate) fn preload(command: &mut Command, sandbox: &Sandbox, folder: &str, source: &str) {
    let source = sandbox.write(&format!("{folder}/shim.c"), source);
    let library = source.with_extension("so");
    let flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o"];
    run(Command::new("cc").args(flags).arg(&library).arg(source)).ok();
    command.env("LD_PRELOAD", library);
}

/// Has the kernel seem to say that nothing corrects the clock.
pub fn unsynchronise_clock(command: &mut Command, sandbox: &Sandbox) {
    let source = "#include <sys/timex.h>
        int adjtimex(struct timex *state) { state->maxerror = 16000000; return TIME_ERROR; }";
    preload(command, sandbox, "unsynchronised", source);
}

/// Kills the program just before its `count`th renaming, linking or deleting of a file.
pub fn die_at_file_move(command: &mut Command, sandbox: &Sandbox, count: usize) {
    preload(command, sandbox, "dying", include_str!("dying.c"));
    command.env("DIE_AT", count.to_string());
}
