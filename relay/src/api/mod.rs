//! The ports on which programs ask: requests in, replies out.

pub mod admin;
pub mod cms;

mod budget;
mod limiter;
mod web;
