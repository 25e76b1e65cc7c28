//! Times each pipeline on a new ledger, and compares its books with those of the serial run.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::bank::Posting;
use crate::ledger::{Books, Ledger};

const ROUND_TRIP: Duration = Duration::from_millis(1);
/// The serial run would take minutes, so it is timed on this many postings.
const SAMPLE: usize = 400;
/// The bank rounded its balances, by up to this many cents.
const TOLERANCE: i64 = 70;

/// What a pipeline has in common with the serial run.
pub enum Promise {
    Nothing,
    /// The final balances, the order of each account's credits, and that of its debits.
    StreamOrder,
    /// The balance after every posting.
    RunningBalances,
}

pub struct Audit<'a> {
    postings: &'a [Posting],
    serial: Books,
}

impl<'a> Audit<'a> {
    /// Runs `serial` on every posting with no wait, for its books, and on a sample, for its time.
    pub async fn begin(
        postings: &'a [Posting],
        serial: impl AsyncFn(&[Posting], &Ledger),
    ) -> Result<Self, String> {
        let audit = Self { postings, serial: time(postings, Duration::ZERO, &serial).await.0 };
        audit.check_stated_balances(&audit.serial)?;
        let sample = &postings[..postings.len().min(SAMPLE)];
        let (_, taken) = time(sample, ROUND_TRIP, &serial).await;

        let accounts = &audit.serial.accounts;
        let total: i128 = accounts.values().map(|account| i128::from(account.balance)).sum();
        println!(
            "{} postings to {} accounts, which end with {} in all.\n",
            postings.len(),
            accounts.len(),
            money(total)
        );
        println!("{:30} {:>12} {:>9}", "", "lost updates", "time");
        let estimate = taken.mul_f64(postings.len() as f64 / sample.len() as f64);
        let note = format!("estimated: timed on the first {} postings", sample.len());
        print_row("one at a time", &audit.serial, estimate, &note);
        Ok(audit)
    }

    /// Prints a pipeline's row of the table, and fails if it has broken its promise.
    pub async fn run(
        &self,
        name: &str,
        promise: Promise,
        pipeline: impl AsyncFn(&[Posting], &Ledger),
    ) -> Result<(), String> {
        let (books, taken) = time(self.postings, ROUND_TRIP, pipeline).await;
        let verdict = self.check(&books, promise);
        print_row(name, &books, taken, verdict.as_deref().unwrap_or("FAILED"));
        verdict.map(drop).map_err(|error| format!("{name}: {error}"))
    }

    fn check(&self, books: &Books, promise: Promise) -> Result<String, String> {
        let wrong_accounts = (self.serial.accounts.iter())
            .filter(|(id, account)| books.accounts.get(id) != Some(account))
            .count();
        match promise {
            Promise::Nothing => Ok(format!("{wrong_accounts} accounts end wrong")),
            _ if wrong_accounts > 0 || books.lost_updates() > 0 => {
                Err(format!("{wrong_accounts} accounts differ from the serial run"))
            }
            Promise::StreamOrder => {
                self.check_stream_order(books)?;
                Ok("final balances right, each stream in order".into())
            }
            Promise::RunningBalances => {
                self.check_running_balances(books)?;
                Ok(match self.check_stated_balances(books)? {
                    None => "every running balance right".into(),
                    Some(gap) => {
                        format!("every running balance right, within {} of the bank's", money(gap))
                    }
                })
            }
        }
    }

    fn check_stream_order(&self, books: &Books) -> Result<(), String> {
        let mut latest = HashMap::new();
        for entry in &books.journal {
            let posting = &self.postings[entry.index];
            let before = latest.insert((posting.account, posting.is_credit()), entry.index);
            if before >= Some(entry.index) {
                return Err(format!("posting {} was overtaken", entry.index + 1));
            }
        }
        Ok(())
    }

    fn check_running_balances(&self, books: &Books) -> Result<(), String> {
        let serial = &self.serial.journal;
        match books.journal.iter().find(|entry| entry.balance != serial[entry.index].balance) {
            None => Ok(()),
            Some(entry) => Err(format!("posting {} differs from the serial run", entry.index + 1)),
        }
    }

    /// The largest gap between a running balance and the bank's own, if it states any.
    fn check_stated_balances(&self, books: &Books) -> Result<Option<i64>, String> {
        let mut largest = None;
        for entry in &books.journal {
            let Some(stated) = self.postings[entry.index].stated_balance else { continue };
            let gap = (entry.balance - stated).abs();
            if gap > TOLERANCE {
                return Err(format!(
                    "posting {} leaves a balance of {}, but the file says {}: \
                     is a row missing, repeated or out of order?",
                    entry.index + 1,
                    money(entry.balance),
                    money(stated)
                ));
            }
            largest = largest.max(Some(gap));
        }
        Ok(largest)
    }
}

async fn time(
    postings: &[Posting],
    round_trip: Duration,
    pipeline: impl AsyncFn(&[Posting], &Ledger),
) -> (Books, Duration) {
    let (ledger, start) = (Ledger::new(round_trip), Instant::now());
    pipeline(postings, &ledger).await;
    (ledger.close(), start.elapsed())
}

fn print_row(name: &str, books: &Books, taken: Duration, note: &str) {
    println!("{name:30} {:>12} {:>7.2} s  {note}", books.lost_updates(), taken.as_secs_f64());
}

fn money(cents: impl Into<i128>) -> String {
    let cents = cents.into();
    let sign = if cents < 0 { "-" } else { "" };
    format!("{sign}{}.{:02}", cents.abs() / 100, cents.abs() % 100)
}
