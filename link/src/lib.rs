//! A display's end of the link: for the agent, and for `beckon doctor`, which plays one.
//!
//! [`Link`] holds the rules and does no I/O. [`Transport`] carries out what it decides.

pub mod error;

mod driver;
mod interface;
mod relay_clock;
mod rules;
mod transport;

pub use driver::{next_event, probe};
pub use interface::{LinkEvent, TransportCommand, TransportEvent};
pub use rules::Link;
pub use transport::Transport;
