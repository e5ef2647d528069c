//! What can be done to a fleet. Each operation is a function that takes a [`Home`] and returns data.
//!
//! Nothing here prints, or knows of a command line: notices and progress go to an [`Observer`]. Errors and
//! notices are sentences for whoever asked, and may name the `beckon` command that helps.
//!
//! Call [`catch_up`] before an operation that reads displays or invites, and run one that changes them inside
//! [`change`]. Those in [`backup`], [`doctor`], [`keys`] and [`setup`] see to that themselves.

#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod agents;
pub mod backup;
pub mod configs;
pub mod displays;
pub mod doctor;
pub mod events;
pub mod groups;
pub mod history;
pub mod import;
pub mod invites;
pub mod keys;
pub mod presence;
pub mod publish;
pub mod releases;
pub mod rollouts;
pub mod sends;
pub mod setup;
pub mod standing;
pub mod sync;
pub mod text;
pub mod uptime;

mod config;
mod folder;
mod home;
mod locks;
mod observer;
mod polling;
mod refresh;
mod selection;
mod store;

pub use config::{HomeConfig, SecretSource};
pub use home::Home;
pub use observer::{Observer, Progress, Task};
pub use refresh::{catch_up, change, keep_rules};
pub use selection::Selection;
