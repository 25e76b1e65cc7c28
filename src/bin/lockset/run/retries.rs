//! Telling the user of attempts that fail. A record is reported only after its last attempt, so
//! with `--retries` an outage would otherwise pass in silence.

use std::cell::Cell;
use std::time::{Duration, Instant};

use indicatif::HumanCount;
use lockset::{LockSet, Verdict};

use super::job::Failure;
use super::printer::Printer;
use super::record::{Key, Place};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const REPEAT_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Retries {
    /// The last failure since the last report.
    last: Cell<Option<String>>,
    next_check: Cell<Option<Instant>>,
}

impl Retries {
    pub fn note(&self, place: Place, failure: &Failure) {
        if failure.is_worth_retrying() {
            self.last.set(Some(format!("{place}: {failure}")));
        }
    }

    /// Speaks if the library finds that many attempts fail, and records are waiting to retry.
    pub fn report(&self, set: &LockSet<Key>, printer: &Printer) {
        let now = Instant::now();
        if self.next_check.get().is_some_and(|next| now < next) {
            return;
        }
        let Some(last) = self.last.take() else { return };
        for finding in set.report().findings {
            if let Verdict::Failing { share, backing_off: waiting @ 1.., .. } = finding.verdict {
                printer.say(format_args!(
                    "{:.0}% of recent attempts failed, with {} waiting to retry; the last, {last}",
                    share * 100.0,
                    HumanCount(waiting)
                ));
                return self.next_check.set(Some(now + REPEAT_EVERY));
            }
        }
        self.last.set(Some(last));
        self.next_check.set(Some(now + CHECK_EVERY));
    }
}
