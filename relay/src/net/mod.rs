//! Listening sockets and their certificates.

pub mod forwarded;
pub mod listen;
pub mod tls;
