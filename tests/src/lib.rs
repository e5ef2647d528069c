//! Runs Beckon's real programs, for the tests, the demo and the benchmarks.
//!
//! Everything here panics on failure, and ends the processes that it started when it is dropped.

mod agent;
mod balancer;
mod cli;
mod cluster;
mod disk;
mod dns;
mod namespace;
mod nats;
mod ordeal;
mod players;
mod process;
mod programs;
mod recorder;
mod relay;
mod sender;
mod site;
mod wait;
mod wall;
mod web;

pub use agent::{Agent, fake_clock};
pub use balancer::Rota;
pub use cli::Cli;
pub use cluster::{Cluster, wait_until_settled};
pub use disk::SmallDisk;
pub use dns::{Lookups, NameServer};
pub use namespace::{Cable, Namespace};
pub use nats::NatsServer;
pub use ordeal::ordeal;
pub use players::{Player, Subscriber, WebPlayer};
pub use process::{Finished, Process, run};
pub use programs::{Program, repository};
pub use recorder::{Recorded, Recorder};
pub use relay::Relay;
pub use sender::{Sender, envelope};
pub use site::{Site, copy_tree};
pub use wait::{PATIENCE, until};
pub use wall::act_together;
pub use web::{Answer, Asked, WebServer};
