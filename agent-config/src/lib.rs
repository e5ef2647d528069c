//! An agent's configuration: the device's own file, and what `beckon config push` lays over it.

mod device;
mod handler;
mod overlay;

pub use device::{Config, Join, Source, Xibo, host_name, relay_addresses};
pub use handler::{CommandLine, Handler, OutputPolicy, Target};
pub use overlay::Overlay;
