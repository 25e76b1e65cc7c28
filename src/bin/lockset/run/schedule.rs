//! Running the records through a Lock.

use std::cell::{Cell, RefCell};
use std::io::ErrorKind;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use ahash::AHashSet;
use futures::{StreamExt, stream};
use lockset::backon::ExponentialBuilder;
use lockset::spill::Backlog;
use lockset::store::StoreKey;
use lockset::{Attempt, Checkpoint, Error, LockSet, LockStreamExt, Place, Reason};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::Options;
use super::input::Input;
use super::job::{self, Failure};
use super::journal::Journal;
use super::printer::Printer;
use super::record::{Key, Record};
use super::retries::Retries;
use super::shared::Shared;
use super::sticky::QUEUED_PER_WORKER;
use super::stop::{Cause, Stage, Stop};
use super::summary::{Limit, Summary};
use super::unfinished::Unfinished;
use super::worker::Workers;
use crate::store::guardian::Guardian;

const TICK: Duration = Duration::from_millis(100);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(60);
/// The most memory for the records that wait for their keys.
const BUFFER_BYTES: usize = 32 << 20;
/// In bytes, as [`Reason::KeyTooLong`] has it.
const LONGEST_STORE_NAME: usize = 1024;

pub struct Schedule<'a> {
    options: &'a Options,
    printer: &'a Printer,
    stop: &'a Stop,
    shared: Option<&'a Shared>,
    journal: Option<&'a Journal>,
    guardian: &'a Guardian,
    pub workers: Workers<'a>,
    /// The keys of records that came back without them, because the store took them by force or
    /// refused their names. The Lock holds a key back only from a record that has it.
    lost_keys: RefCell<AHashSet<Key>>,
    retries: Retries,
    running: Cell<usize>,
    /// The records that wait for their `--sticky` workers.
    queued: Cell<usize>,
    has_lost_count: Cell<bool>,
}

/// Counts a record for as long as this lives, which the loss of its lock can cut short.
struct Counted<'a>(&'a Cell<usize>);

impl<'a> Counted<'a> {
    fn among(count: &'a Cell<usize>) -> Self {
        count.set(count.get() + 1);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.set(self.0.get() - 1);
    }
}

impl<'a> Schedule<'a> {
    pub fn new(
        options: &'a Options,
        printer: &'a Printer,
        stop: &'a Stop,
        shared: Option<&'a Shared>,
        journal: Option<&'a Journal>,
        guardian: &'a Guardian,
    ) -> Self {
        let workers = Workers::new(options, printer, guardian);
        Self {
            options,
            printer,
            stop,
            shared,
            journal,
            guardian,
            workers,
            lost_keys: RefCell::default(),
            retries: Retries::default(),
            running: Cell::new(0),
            queued: Cell::new(0),
            has_lost_count: Cell::new(false),
        }
    }

    /// Ends when each record of the input has succeeded or is in `unfinished`.
    pub async fn run(&self, input: &mut Input, unfinished: &mut Unfinished) -> Summary {
        let (options, jobs) = (self.options, self.options.jobs());
        let mut summary = Summary::new(self.journal.map_or(0, Journal::succeeded_earlier));
        let set = LockSet::<Key>::new(options.sharing.set.clone());
        let checkpoint =
            self.journal.map_or_else(Checkpoint::for_unique_positions, Journal::checkpoint);
        let unfinished = RefCell::new(unfinished);
        let delays = ExponentialBuilder::new()
            .with_min_delay(options.retry_delay)
            .with_max_delay(options.retry_delay.max(LONGEST_RETRY_DELAY))
            .with_max_times(options.retries);
        let (has_input_ended, extent) = (Cell::new(false), input.extent.clone());
        let mut lock = stream::poll_fn(|cx| {
            let polled = input.records.poll_recv(cx);
            has_input_ended.set(matches!(polled, Poll::Ready(None)));
            polled.map(|arrival| {
                let arrival = arrival?;
                input.extent.count_taken();
                unfinished.borrow_mut().begin();
                self.journal.inspect(|journal| journal.note_read(arrival.read));
                Some(arrival.record)
            })
        })
        .lock_all_by(&set, |record| record.keys.clone())
        .max_buffered_bytes(BUFFER_BYTES, |record| record.size())
        .lag(move || extent.lag())
        .drain_on(self.stop.reached(Stage::Drained), Duration::ZERO);
        if let Some(shared) = self.shared {
            lock = lock.on_store(&shared.store);
        }
        match Backlog::temporary() {
            Ok(backlog) => lock = lock.spill_to(&backlog.with_max_bytes(self.spill_bytes())),
            Err(error) => self.printer.say(format_args!("{error}; a stuck key can stop the input")),
        }
        let at_once = if options.sticky { jobs.saturating_mul(QUEUED_PER_WORKER) } else { jobs };
        let mut outcomes = lock
            .try_process(at_once, |record, attempt| async move {
                let outcome = self.attempt(&record, attempt).await;
                outcome
                    .inspect_err(|failure| self.retries.note(record.place, failure))
                    .map(|()| record)
            })
            .retry(delays, Failure::is_worth_retrying)
            .checkpoint(&checkpoint, |record| record.number);
        let mut ticks = interval_at(Instant::now() + TICK / 4, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    input.extent.set_queued(self.queued.get());
                    if !unfinished.borrow_mut().flush() {
                        self.stop.drain(Cause::Trouble("no more jobs were started".into()));
                    }
                    if self.stop.cause().is_none() {
                        self.retries.report(&set, self.printer);
                        match self.limit(jobs, &set) {
                            // The last jobs are running, and nothing holds them up.
                            Limit::Input if has_input_ended.get() => {}
                            Limit::Input if input.extent.checking().is_some() => {}
                            limit => summary.sample(limit),
                        }
                    } else if self.running.get() == 0 && (has_input_ended.get() || !self.is_replaying()) {
                        // Only records that are waiting to retry can be left.
                        self.stop.advance(Stage::Drained);
                    }
                    if let Some(journal) = self.journal.filter(|journal| journal.is_snapshot_due()) {
                        journal.compact(&checkpoint, self.printer);
                    }
                    let running = self.running.get();
                    self.printer.draw(|| summary.frame(&input.extent, running, &set.report()));
                }
                outcome = outcomes.next() => match outcome {
                    Some(outcome) => {
                        if let Some(record) = self.account(outcome, &mut summary) {
                            unfinished.borrow_mut().add(record);
                        }
                    }
                    None => break,
                },
            }
            self.printer.start_flush();
            unfinished.borrow_mut().write_through(checkpoint.position().unwrap_or(0));
        }
        drop(outcomes);
        self.printer.clear_bar();
        self.journal.inspect(|journal| journal.compact(&checkpoint, self.printer));
        let unfinished = unfinished.into_inner();
        unfinished.write_through(u64::MAX);
        while let Some(arrival) = input.records.recv().await {
            if !self.is_replaying() {
                summary.stopped += 1;
                unfinished.begin();
                unfinished.add(arrival.record);
                unfinished.write_through(u64::MAX);
            }
        }
        summary
    }

    /// Spilled records that do not succeed need room twice more: to be sorted, and to be saved.
    fn spill_bytes(&self) -> u64 {
        let disk = rustix::fs::statvfs(std::env::temp_dir()).ok().filter(|disk| disk.f_blocks > 0);
        let free = disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        self.options.max_spill_bytes.min(free / 3)
    }

    /// While this lasts, only the Lock can tell which of the next records have succeeded.
    fn is_replaying(&self) -> bool {
        self.journal.is_some_and(Journal::is_replaying)
    }

    fn is_done(&self, record: &Record) -> bool {
        self.journal.is_some_and(|journal| journal.is_done(record.number))
    }

    /// Waits until no job that has succeeded would be repeated after a kill.
    async fn commit(&self) {
        if self.journal.is_some() && self.stop.cause().is_none() {
            self.printer.flush().await;
        }
    }

    async fn attempt(&self, record: &Record, attempt: Attempt) -> Result<(), Failure> {
        if self.is_done(record) {
            return Ok(());
        }
        if record.keys.iter().any(|key| self.lost_keys.borrow().contains(key)) {
            return Err(Failure::HeldBack);
        }
        let arguments = record.arguments.as_ref().map_err(|why| Failure::Unusable(why.clone()))?;
        self.printer.caught_up().await;
        if !self.options.sticky {
            self.commit().await;
        }
        let hold = self.shared.map(|shared| shared.hold(attempt)).transpose()?;
        let assigned = match &self.workers.assignments {
            Some(assignments) => {
                let _queued = Counted::among(&self.queued);
                let pool = assignments.turn(&record.keys, hold.as_ref()).await?;
                self.commit().await;
                Some(pool)
            }
            None => None,
        };
        if self.stop.cause().is_some() {
            return Err(Failure::Stopped);
        }
        let running = Counted::among(&self.running);
        let outcome = if self.options.worker {
            self.workers.run(assigned.as_deref(), &record.line, hold.as_ref()).await
        } else {
            Box::pin(job::run(
                self.options,
                self.guardian,
                arguments,
                record,
                self.printer,
                hold.as_ref(),
            ))
            .await
        };
        drop(running);
        match outcome {
            Ok(()) => {
                self.journal.inspect(|journal| journal.note_success(record.number, self.printer));
                Ok(())
            }
            // No other record would fare better.
            Err(Failure::Start(error))
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) =>
            {
                self.stop.drain(Cause::Trouble(format!(
                    "cannot run {}: {error}",
                    self.options.program()
                )));
                Err(Failure::Stopped)
            }
            outcome => outcome,
        }
    }

    /// Counts an outcome, and gives its record if that is unfinished.
    fn account<I>(
        &self,
        outcome: Result<Arc<Record>, Error<Arc<Record>, I, Failure>>,
        summary: &mut Summary,
    ) -> Option<Arc<Record>> {
        let (failure, mut record) = match outcome {
            Ok(record) => {
                self.journal.inspect(|journal| journal.note_outcome(true));
                if !self.is_done(&record) {
                    summary.succeeded += 1;
                    record.keys.iter().for_each(|key| summary.count(key));
                }
                return None;
            }
            Err(Error::Section { error, record }) => (error, record),
            Err(Error::Store(error)) => {
                self.printer.say(format_args!("{error}; no job starts until it is back"));
                return None;
            }
            Err(Error::Backlog(error)) => {
                self.printer.say(format_args!("{error}; the input waits"));
                return None;
            }
            Err(Error::SnapshotMismatch) => {
                return self.lose("the journal does not match the input");
            }
            Err(Error::Lock { reason: Reason::LeaseEnded | Reason::Forced, record }) => {
                (Failure::Lost, record)
            }
            Err(Error::Lock { reason: reason @ Reason::KeyTooLong, record }) => {
                (Failure::Unusable(reason.to_string()), record)
            }
            // A name that the store would refuse is a fault of the record's own.
            Err(Error::Lock { reason: Reason::HeldBack, record }) if self.is_too_long(&record) => {
                (Failure::Unusable(Reason::KeyTooLong.to_string()), record)
            }
            Err(Error::Lock { reason: Reason::HeldBack, record }) => (Failure::HeldBack, record),
            Err(other) => match other.into_record() {
                Some(record) => (Failure::Stopped, record),
                None => {
                    return self.lose("a record that had spilled to disk could not be read back");
                }
            },
        };
        // No snapshot follows this, so the checkpoint may pass the record and let it be saved.
        self.journal.inspect(|journal| journal.note_outcome(false));
        if self.is_done(&record) {
            record.settle();
            return None;
        }
        match failure {
            Failure::Stopped => summary.stopped += 1,
            Failure::HeldBack => summary.held_back += 1,
            _ => {
                summary.failed += 1;
                self.printer.say(format_args!("{} failed: {failure}", record.place));
            }
        }
        if !matches!(failure, Failure::Stopped) {
            record.keys.iter().for_each(|key| summary.count(key));
            if !self.options.keep_going {
                if record.holds_keys() {
                    record.hold_back();
                } else if !matches!(failure, Failure::HeldBack) {
                    self.lost_keys.borrow_mut().extend(record.keys.iter().cloned());
                }
            }
        }
        Some(record.settle())
    }

    /// Stops a run that can no longer account for every record.
    fn lose(&self, why: &str) -> Option<Arc<Record>> {
        self.has_lost_count.set(true);
        self.journal.inspect(|journal| journal.note_outcome(false));
        self.stop.drain(Cause::Trouble(why.into()));
        None
    }

    /// Whether each record that the input gave has succeeded or is among the unfinished.
    pub fn has_counted_all(&self) -> bool {
        !self.has_lost_count.get() && !self.is_replaying()
    }

    fn is_too_long(&self, record: &Record) -> bool {
        let mut names = record.keys.iter().map(|key| key.store_name(&self.options.sharing.set));
        self.shared.is_some() && names.any(|name| name.len() > LONGEST_STORE_NAME)
    }

    fn limit(&self, jobs: usize, set: &LockSet<Key>) -> Limit {
        let (running, metrics) = (self.running.get(), set.metrics());
        let waits_for_store = || set.report().oldest.iter().any(|it| it.place == Place::AtStore);
        if self.printer.is_behind() {
            Limit::Output
        } else if running >= jobs {
            Limit::Jobs
        } else if self.queued.get() > 0 {
            Limit::Sticky
        } else if self.shared.is_some() && waits_for_store() {
            Limit::Store
        } else if running == 0 && metrics.held > 0 && self.options.retries > 0 {
            Limit::Retries
        } else if metrics.waiting > 0 {
            Limit::KeyOrder
        } else {
            Limit::Input
        }
    }
}
