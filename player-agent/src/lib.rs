//! Beckon's agent: links to a relay, guards against what must not run, and acts on the rest.
//!
//! [`device`] holds all the rules and does no I/O but for its [`state`], so a simulation can drive it.

pub mod cli;
pub mod config;
pub mod device;
pub mod state;

mod content;
mod join;
mod perform;
mod post;
mod printer;
mod program;
mod run;
mod transport;

/// What a display is called unless its owner says otherwise.
fn host_name() -> anyhow::Result<beckon_proto::Name> {
    let name = rustix::system::uname().nodename().to_string_lossy().parse();
    anyhow::Context::context(name, "the host name will not do as the display's name; give one")
}
