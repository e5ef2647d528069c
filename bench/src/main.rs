//! `cargo benchmark`. `docs/reference/performance.md` has the method and the figures.

mod clients;
mod compare;
mod connections;
mod libzmq_relay;
mod load;
mod scale;
mod servers;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "cargo benchmark", about, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    compare: compare::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Time what users do, at the usual size and at ten times that
    Scale(scale::Options),
    /// One of the peers
    #[command(hide = true)]
    LibzmqRelay { cms: String, displays: String },
}

fn main() {
    let arguments = Arguments::parse();
    match arguments.command {
        None => compare::run(&arguments.compare),
        Some(Command::Scale(options)) => scale::run(&options),
        Some(Command::LibzmqRelay { cms, displays }) => libzmq_relay::run(&cms, &displays),
    }
}
