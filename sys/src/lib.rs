//! The little I/O that Beckon's programs share.

pub mod address;
pub mod files;
pub mod installed;
pub mod logging;
pub mod proxy;
pub mod service;
pub mod space;
pub mod store;
pub mod tls;
#[cfg(feature = "zeromq")]
pub mod zeromq;

mod backoff;
mod backup;
mod clock;
mod lock;
mod process;

pub use backoff::Backoff;
pub use clock::{Clock, is_clock_synchronised, wall_clock};
pub use lock::lock;
pub use process::{exit_status, stop_signal};
