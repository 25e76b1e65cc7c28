//! A stand-in for a database, with no locking of its own between a read and a write.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::bank::Posting;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Account {
    pub balance: i64,
    /// How many postings the balance includes. A lost update is missing from this too.
    pub postings: usize,
}

/// One posting, as it was written.
pub struct Entry {
    pub index: usize,
    pub balance: i64,
}

#[derive(Default)]
pub struct Books {
    pub accounts: HashMap<u64, Account>,
    /// In the order of writing.
    pub journal: Vec<Entry>,
}

/// Clones share the books, as those of a connection pool do.
#[derive(Clone)]
pub struct Ledger {
    round_trip: Duration,
    books: Arc<Mutex<Books>>,
}

impl Ledger {
    pub fn new(round_trip: Duration) -> Self {
        Self { round_trip, books: Arc::default() }
    }

    pub async fn post(&self, posting: &Posting) {
        self.post_all(&[*posting]).await;
    }

    /// Reads, waits and writes, once for any number of postings to one account.
    pub async fn post_all(&self, postings: &[Posting]) {
        let Some(id) = postings.first().map(|posting| posting.account) else { return };
        let mut account = self.books.lock().unwrap().accounts.get(&id).copied().unwrap_or_default();

        if !self.round_trip.is_zero() {
            tokio::time::sleep(self.round_trip).await;
        }

        let mut books = self.books.lock().unwrap();
        for posting in postings {
            account.balance += posting.amount;
            account.postings += 1;
            books.journal.push(Entry { index: posting.index, balance: account.balance });
        }
        books.accounts.insert(id, account);
    }

    pub fn close(self) -> Books {
        std::mem::take(&mut self.books.lock().unwrap())
    }
}

impl Books {
    /// How many postings were written and then overwritten.
    pub fn lost_updates(&self) -> usize {
        self.journal.len() - self.accounts.values().map(|account| account.postings).sum::<usize>()
    }
}
