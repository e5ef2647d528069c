//! Beckon's agent: links to a relay, guards against what must not run, and acts on the rest.
//!
//! [`device`] holds all the rules and does no I/O but for its [`state`], so a simulation can drive it.

pub mod cli;
pub mod device;
pub mod state;

mod check;
mod configurator;
mod content;
mod doctor;
mod executor;
mod hardware;
mod health;
mod join;
mod post;
mod printer;
mod program;
mod run;
mod setup;
mod shell;
