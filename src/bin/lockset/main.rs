//! The `lockset` command.

#![forbid(unsafe_code)]

mod group;
mod run;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The exit status when the command itself could not do its work. `clap` uses it for bad usage.
const TROUBLE: u8 = 2;

/// Runs work in parallel while each key's work stays exclusive and in order.
#[derive(Parser)]
#[command(name = "lockset", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a job for each record of a file, in parallel, with each key's jobs in order
    Run(run::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(options) => run::run(options).await,
    };
    outcome.unwrap_or_else(|error| {
        terminal::say(format_args!("{error:#}"));
        ExitCode::from(TROUBLE)
    })
}
