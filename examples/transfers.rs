//! Transfers that lock both their accounts, on a composite key.
//!
//! A transfer joins both queues at once, so two in opposite directions cannot deadlock, and the run
//! ends as it would one at a time, down to which transfers are declined. Those go to a
//! dead-letter queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::stream;
use lockset::{AfterFailure, LockSet, LockStreamExt};
use tokio::time::sleep;

const OPENING_BALANCE: u64 = 100;
const ROUND_TRIP: Duration = Duration::from_millis(1);

/// Any `Hash + Eq` type is a key. Account 7 at one bank is not account 7 at another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Account {
    bank: &'static str,
    number: u32,
}

#[derive(Clone, Copy)]
struct Transfer {
    id: u32,
    from: Account,
    to: Account,
    amount: u64,
}

struct InsufficientFunds;

#[derive(Clone, Default)]
struct Ledger(Arc<Mutex<BTreeMap<Account, u64>>>);

impl Ledger {
    fn balance(&self, account: Account) -> u64 {
        self.0.lock().unwrap().get(&account).copied().unwrap_or(OPENING_BALANCE)
    }

    /// Checks the funds, waits as a database would, and moves them.
    async fn apply(self, transfer: Transfer) -> Result<(), InsufficientFunds> {
        let Transfer { from, to, amount, .. } = transfer;
        let (funds, credited) = (self.balance(from), self.balance(to) + amount);
        sleep(ROUND_TRIP).await;
        let left = funds.checked_sub(amount).ok_or(InsufficientFunds)?;
        if from != to {
            self.0.lock().unwrap().extend([(from, left), (to, credited)]);
        }
        Ok(())
    }
}

/// The ids of the transfers that were declined.
#[derive(Clone, Default)]
struct DeadLetters(Arc<Mutex<BTreeSet<u32>>>);

impl DeadLetters {
    async fn save(&self, transfer: Transfer) {
        sleep(ROUND_TRIP).await;
        self.0.lock().unwrap().insert(transfer.id);
    }
}

fn generate() -> Vec<Transfer> {
    let mut random = fastrand::Rng::with_seed(7);
    let account = |random: &mut fastrand::Rng| Account {
        bank: ["north", "south", "east"][random.usize(..3)],
        number: random.u32(..30),
    };
    let transfer = |id| Transfer {
        id,
        from: account(&mut random),
        to: account(&mut random),
        amount: random.u64(1..80),
    };
    (0..500).map(transfer).collect()
}

#[tokio::main]
async fn main() {
    let (ledger, declined) = (Ledger::default(), DeadLetters::default());
    let accounts = LockSet::<Account>::new("accounts");

    let (books, letters) = (ledger.clone(), declined.clone());
    let applied: Vec<_> = stream::iter(generate())
        .lock_all_by(&accounts, |transfer| [transfer.from, transfer.to])
        .try_process(64, move |transfer, _| books.clone().apply(transfer))
        .on_failure(move |error| {
            let letters = letters.clone();
            async move {
                // Both accounts are still held, so nothing later on them runs before this is saved.
                letters.save(*error.into_record().expect("a failed transfer")).await;
                AfterFailure::Settled
            }
        })
        .spawned()
        .collect()
        .await;
    assert!(applied.iter().all(Result::is_ok), "a settled failure yields nothing");

    let (serial, serial_declined) = (Ledger::default(), DeadLetters::default());
    for transfer in generate() {
        if serial.clone().apply(transfer).await.is_err() {
            serial_declined.save(transfer).await;
        }
    }
    assert_eq!(*ledger.0.lock().unwrap(), *serial.0.lock().unwrap());
    let declined = declined.0.lock().unwrap();
    assert_eq!(*declined, *serial_declined.0.lock().unwrap());

    let at_once = accounts.metrics().peak_held;
    println!("{} applied, {} declined, up to {at_once} at once.", applied.len(), declined.len());
    println!("Every balance and every dead letter is as it would be one at a time.");
}
