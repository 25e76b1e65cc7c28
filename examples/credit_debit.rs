//! Posts a bank's credits and debits concurrently, without losing an update.
//!
//! ```text
//! cargo run --release --example credit_debit            # a generated bank
//! cargo run --release --example credit_debit -- FILE    # a transaction file of the Berka data set
//! ```
//!
//! The ledger reads a balance, waits as a database would, and writes. Two postings to one account
//! that overlap read the same balance, so one of them is lost. Read the pipelines from the top.

#[path = "credit_debit/audit.rs"]
mod audit;
#[path = "credit_debit/bank.rs"]
mod bank;
#[path = "credit_debit/berka.rs"]
mod berka;
#[path = "credit_debit/ledger.rs"]
mod ledger;

use std::error::Error;
use std::process::ExitCode;

use futures::{StreamExt, stream};
use lockset::{LockSet, LockStreamExt};

use audit::{Audit, Promise};
use bank::Posting;
use ledger::Ledger;

/// How many round trips to the ledger a stream has in flight.
const CONCURRENCY: usize = 256;

/// Right, and slow: each posting waits for the one before, whatever its account.
async fn one_at_a_time(postings: &[Posting], ledger: &Ledger) {
    for posting in postings {
        ledger.post(posting).await;
    }
}

/// Fast, and wrong.
async fn with_no_lock(postings: &[Posting], ledger: &Ledger) {
    stream::iter(postings).for_each_concurrent(CONCURRENCY, |posting| ledger.post(posting)).await;
}

/// Credits and debits come in separate streams, each with its own Lock and Unlock. They share a
/// Lock Set, so an account has one posting in flight, and each stream keeps its own order.
async fn two_streams(postings: &[Posting], ledger: &Ledger, accounts: &LockSet<u64>) {
    let credits = stream::iter(postings.iter().filter(|posting| posting.is_credit()))
        .lock_by(accounts, |credit| credit.account)
        .map(|credit| async move {
            ledger.post(&credit).await;
            credit // It carries the hold, so it goes on to the Unlock.
        })
        .buffer_unordered(CONCURRENCY)
        .unlock();

    let debits = stream::iter(postings.iter().filter(|posting| !posting.is_credit()))
        .lock_by(accounts, |debit| debit.account)
        .map(|debit| async move {
            ledger.post(&debit).await;
            debit
        })
        .buffer_unordered(CONCURRENCY)
        .unlock();

    futures::join!(credits.count(), debits.count());
}

/// One merged stream keeps each account's whole order, and so every running balance. `process` is
/// the Lock, the critical section and the Unlock in one operator, and `spawned` runs the sections
/// on Tokio tasks, so they own what they use.
async fn one_stream(postings: &[Posting], ledger: &Ledger, accounts: &LockSet<u64>) {
    let (postings, ledger) = (postings.to_vec(), ledger.clone());
    stream::iter(postings)
        .lock_by(accounts, |posting| posting.account)
        .process(CONCURRENCY, move |posting| {
            let ledger = ledger.clone();
            async move { ledger.post(&posting).await }
        })
        .spawned()
        .count()
        .await;
}

/// A busy account's postings still take a round trip each, one after another. In chunks, one round
/// trip serves all that are waiting for the account. Without `spawned` the sections run in the
/// caller's task, and may borrow.
async fn in_chunks(postings: &[Posting], ledger: &Ledger, accounts: &LockSet<u64>) {
    stream::iter(postings.iter().copied())
        .lock_by(accounts, |posting| posting.account)
        .in_chunks(100)
        .process(CONCURRENCY, |chunk| async move { ledger.post_all(&chunk).await })
        .count()
        .await;
}

async fn compare() -> Result<(), Box<dyn Error>> {
    let postings = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => bank::generate(),
        [path] => berka::read(path.as_ref()).map_err(|error| format!("{path:?}: {error}"))?,
        _ => return Err("usage: credit_debit [FILE]".into()),
    };
    let accounts = LockSet::<u64>::new("accounts");

    let audit = Audit::begin(&postings, one_at_a_time).await?;
    audit.run("no lock", Promise::Nothing, with_no_lock).await?;
    let two = async |postings: &_, ledger: &_| two_streams(postings, ledger, &accounts).await;
    audit.run("two streams, Lock and Unlock", Promise::StreamOrder, two).await?;
    let one = async |postings: &_, ledger: &_| one_stream(postings, ledger, &accounts).await;
    audit.run("one stream, process", Promise::RunningBalances, one).await?;
    let chunks = async |postings: &_, ledger: &_| in_chunks(postings, ledger, &accounts).await;
    audit.run("one stream, process in chunks", Promise::RunningBalances, chunks).await?;

    let metrics = accounts.metrics();
    println!("\nThe Lock Set, over the three locked runs:");
    println!(
        "  received {}, granted {}, released {}, refused {}, cancelled {}",
        metrics.received, metrics.granted, metrics.released, metrics.refused, metrics.cancelled
    );
    println!(
        "  held {} (peak {}), waiting {} (peak {})",
        metrics.held, metrics.peak_held, metrics.waiting, metrics.peak_waiting
    );
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = compare().await else { return ExitCode::SUCCESS };
    // An error can quote a field that has a line break in it.
    eprintln!("error: {}", error.to_string().replace(char::is_control, " "));
    ExitCode::FAILURE
}
