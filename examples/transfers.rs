//! Transfers that lock both their accounts, on a composite key.
//!
//! A transfer joins both queues at once, so two in opposite directions cannot deadlock, and the run
//! ends as it would one at a time, down to which transfers are declined.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use lockset::{LockSet, LockStreamExt};

const OPENING_BALANCE: u64 = 100;

/// Any `Hash + Eq` type is a key. Account 7 at one bank is not account 7 at another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Account {
    bank: &'static str,
    number: u32,
}

struct Transfer {
    from: Account,
    to: Account,
    amount: u64,
}

#[derive(Default, PartialEq, Debug)]
struct Ledger(RefCell<BTreeMap<Account, u64>>);

impl Ledger {
    /// Checks the funds, waits as a database would, and moves them. Says whether it did.
    async fn apply(&self, transfer: &Transfer) -> bool {
        let balance = |account| self.0.borrow().get(account).copied().unwrap_or(OPENING_BALANCE);
        let (from, to) = (balance(&transfer.from), balance(&transfer.to));
        tokio::time::sleep(Duration::from_millis(1)).await;
        let Some(left) = from.checked_sub(transfer.amount) else { return false };
        if transfer.from != transfer.to {
            self.0
                .borrow_mut()
                .extend([(transfer.from, left), (transfer.to, to + transfer.amount)]);
        }
        true
    }
}

fn generate() -> Vec<Transfer> {
    let mut random = fastrand::Rng::with_seed(7);
    let account = |random: &mut fastrand::Rng| Account {
        bank: ["north", "south", "east"][random.usize(..3)],
        number: random.u32(..30),
    };
    let transfer = |_| Transfer {
        from: account(&mut random),
        to: account(&mut random),
        amount: random.u64(1..80),
    };
    (0..500).map(transfer).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (transfers, ledger) = (generate(), Ledger::default());
    let accounts = LockSet::<Account>::new("accounts");

    let outcomes: Vec<bool> = stream::iter(&transfers)
        .lock_all_by(&accounts, |transfer| [transfer.from, transfer.to])
        .process(64, |transfer| ledger.apply(transfer))
        .collect()
        .await;

    let serial = Ledger::default();
    for transfer in &transfers {
        serial.apply(transfer).await;
    }
    assert_eq!(ledger, serial, "the locked run must end as the serial one does");

    let declined = outcomes.iter().filter(|applied| !**applied).count();
    let at_once = accounts.metrics().peak_held;
    println!("{} transfers, {declined} declined, up to {at_once} at once.", outcomes.len());
    println!("Every balance is as it would be one at a time.");
}
