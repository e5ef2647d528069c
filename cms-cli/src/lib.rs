//! The `beckon` command: keeps the fleet's registry, seals and sends instructions, and reads their outcomes.
//!
//! Each folder uses only those below it:
//!
//! - `commands`: arguments in, text out.
//! - `fleet`: what can be done to a fleet. It returns data, and prints nothing.
//! - `registry`: a home's own records.
//! - `client`: talking to the relay.

mod client;
mod commands;
mod fleet;
mod registry;

pub use commands::{Exit, arguments, run};
