//! A process that locks two accounts, reads their balances, and writes new ones.

use std::time::Duration;

use lockset::store::{Store, StoreError};

use crate::ledger::Transfer;
use crate::{LEASE, Result};

pub fn lock_name(account: usize) -> String {
    format!("store-transfers/{account}")
}

pub async fn work(address: &str) -> Result<()> {
    let store = patiently(|| Store::options().lease(LEASE).open(address)).await?;
    while let Ok(number) = ask("next") {
        let Transfer { from, to, amount } = Transfer::number(number.parse()?);
        let guard = patiently(|| store.lock_all([from, to].map(lock_name))).await?;
        let token = guard.token();
        let mut answer = ask(&format!("read {token}"))?;
        if let Some((from, to)) = answer.split_once(' ') {
            let (from, to) = (from.parse::<i64>()? - amount, to.parse::<i64>()? + amount);
            // No look at the guard could help here: a pause can come just after it.
            answer = ask(&format!("write {token} {from} {to}"))?;
        }
        assert!(answer == "posted" || guard.is_lost(), "two processes held an account at once");
    }
    Ok(())
}

/// Tries again for as long as the database is down.
async fn patiently<T, F>(attempt: impl Fn() -> F) -> Result<T>
where
    F: IntoFuture<Output = std::result::Result<T, StoreError>>,
{
    loop {
        match attempt().await {
            Err(StoreError::Unavailable(_)) => tokio::time::sleep(Duration::from_millis(50)).await,
            done => return Ok(done?),
        }
    }
}

/// The ledger is at the other end of standard output and input.
fn ask(request: &str) -> Result<String> {
    println!("{request}");
    Ok(std::io::stdin().lines().next().ok_or("the bank has closed")??)
}
