//! The `lockset` command.

#![forbid(unsafe_code)]

mod duration;
mod group;
mod run;
mod serve;
mod store;
mod terminal;
mod types;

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
    #[command(flatten)]
    Store(store::Command),
    /// List and change the lock types in a store
    #[command(subcommand)]
    Types(types::Command),
    /// Serve a page that shows and releases a store's locks, and edits its lock types
    Serve(serve::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match store::secrets::parse_arguments::<Cli>().command {
        Command::Run(options) => run::run(options).await,
        Command::Store(command) => command.run().await,
        Command::Types(command) => command.run().await,
        Command::Serve(options) => serve::run(options).await,
    };
    outcome.unwrap_or_else(|error| {
        store::secrets::say(format_args!("{error:#}"));
        ExitCode::from(TROUBLE)
    })
}
