//! The messages that are not final, with their bodies.

mod read;
mod write;

pub use write::{insert_row, write};
