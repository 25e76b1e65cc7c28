//! A ledger that ignores repeats, and counts what would be a fault of the consumers.

use std::collections::BTreeMap;

use crate::Result;

/// A credit or a debit. Each account's entries are numbered from 0.
pub struct Entry {
    pub account: u32,
    pub number: u32,
    pub amount: i64,
}

#[derive(Default, PartialEq)]
pub struct Account {
    pub entries: u32,
    balance: i64,
}

#[derive(Default)]
pub struct Ledger {
    pub accounts: BTreeMap<u32, Account>,
    pub posted: usize,
    pub repeats: usize,
    /// Sections that started before the account's previous entry had been posted.
    pub too_early: usize,
    pub posts_by_process: BTreeMap<u32, usize>,
}

impl Ledger {
    /// A debit that would overdraw is declined, so the balances depend on the order.
    pub fn post(&mut self, entry: &Entry) {
        let account = self.accounts.entry(entry.account).or_default();
        if entry.number < account.entries {
            self.repeats += 1;
            return;
        }
        if account.balance + entry.amount >= 0 {
            account.balance += entry.amount;
        }
        account.entries = entry.number + 1;
        self.posted += 1;
    }

    pub fn next_number(&self, account: u32) -> u32 {
        self.accounts.get(&account).map_or(0, |account| account.entries)
    }

    /// Takes one line of the journal.
    pub fn replay(&mut self, line: &str) -> Result {
        let [step, process, account, number, amount] = line.split(' ').collect::<Vec<_>>()[..]
        else {
            return Err(format!("the journal has a torn line: {line}").into());
        };
        let entry =
            Entry { account: account.parse()?, number: number.parse()?, amount: amount.parse()? };
        if step == "start" {
            self.too_early += usize::from(entry.number > self.next_number(entry.account));
        } else {
            self.post(&entry);
            *self.posts_by_process.entry(process.parse()?).or_default() += 1;
        }
        Ok(())
    }
}
