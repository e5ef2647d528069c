//! Runs Beckon's real programs, for the tests, the demo and the benchmarks.
//!
//! Everything here panics on failure, and ends the processes that it started when it is dropped.

mod agent;
mod balancer;
mod chaos;
mod cli;
mod clock_sync;
mod cluster;
mod disk;
mod dns;
mod namespace;
mod nats;
mod players;
mod preload;
mod process;
mod programs;
mod recorder;
mod relay;
mod sandbox;
mod sender;
mod slow_disk;
mod wait;
mod web;

pub use agent::{Agent, fake_clock};
pub use balancer::Rota;
pub use chaos::chaos;
pub use cli::Cli;
pub use clock_sync::{SkewedFleet, act_together};
pub use cluster::Cluster;
pub use disk::SmallDisk;
pub use dns::{Lookups, NameServer};
pub use namespace::{Cable, Namespace};
pub use nats::NatsServer;
pub use players::{Player, Subscriber, WebPlayer};
pub use preload::{die_at_file_move, unsynchronise_clock};
pub use process::{Finished, Process, run};
pub use programs::{Program, build_with_progress, repository};
pub use recorder::{Recorded, Recorder};
pub use relay::{Relay, wait_until_settled};
pub use sandbox::{Sandbox, copy_tree};
pub use sender::{Sender, envelope, http_client};
pub use slow_disk::SlowDisk;
pub use wait::{PATIENCE, until};
pub use web::{Answer, Asked, WebServer};
