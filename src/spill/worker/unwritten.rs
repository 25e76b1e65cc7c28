//! The changes since the last flush.

use std::collections::VecDeque;

use ahash::AHashMap;

use super::Start;
use super::lent::Lent;
use crate::spill::entry::{Entry, RunNumber};
use crate::spill::pages::Changes;
use crate::table::Shrink;

/// A run is consumed up to this number when all of it is to be deleted.
const FORGOTTEN: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Unwritten {
    start: Start,
    /// The entries at the end of each run.
    tails: AHashMap<RunNumber, VecDeque<Entry>>,
    pub tail_bytes: usize,
    /// The entries of unfinished records in the Lock's memory, by number.
    kept: AHashMap<u64, Entry>,
    lent: Lent,
    /// For each run whose pages are to lose entries, the lowest number that stays.
    consumed: AHashMap<RunNumber, u64>,
    /// The `first` of each page to delete.
    deleted: Vec<u64>,
}

impl Unwritten {
    pub fn new(start: Start) -> Self {
        Self { start, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.tails.is_empty()
            && self.kept.is_empty()
            && self.lent.is_empty()
            && self.consumed.is_empty()
            && self.deleted.is_empty()
    }

    pub fn append(&mut self, entry: Entry) {
        // One from an earlier start has been kept since it was read.
        if entry.number < self.start.entry {
            self.forget_kept(entry.number);
        }
        self.tail_bytes += entry.size();
        self.tails.entry(entry.run).or_default().push_back(entry);
    }

    pub fn keep(&mut self, entry: Entry) {
        self.kept.insert(entry.number, Entry { run: self.start.run, ..entry });
    }

    /// Notes that an entry has been read from its page, where it stays until it has finished.
    pub fn lend(&mut self, entry: Entry) {
        self.lent.add(entry);
    }

    /// Gives the lent entries of runs that have stopped moving pages of their own, to free their memory.
    pub fn keep_idle(&mut self) {
        for entry in self.lent.take_idle() {
            self.consume(entry.run, entry.number + 1);
            self.keep(entry);
        }
    }

    pub fn finish(&mut self, number: u64) {
        let Some((run, passed)) = self.lent.finish(number) else { return self.forget_kept(number) };
        passed.into_iter().for_each(|entry| self.keep(entry));
        self.consume(run, number + 1);
    }

    fn forget_kept(&mut self, number: u64) {
        if self.kept.remove(&number).is_none() {
            self.delete_page(number);
        }
    }

    pub fn delete_page(&mut self, first: u64) {
        self.deleted.push(first);
    }

    /// Has the pages of a run lose its entries below number `from`.
    pub fn consume(&mut self, run: RunNumber, from: u64) {
        self.consumed.insert(run, from);
    }

    pub fn forget_run(&mut self, run: RunNumber) {
        self.take_tail(run);
        self.consume(run, FORGOTTEN);
    }

    pub fn is_forgotten(&self, run: RunNumber) -> bool {
        self.consumed.get(&run) == Some(&FORGOTTEN)
    }

    /// The number of the first entry of a run that is not in the file.
    pub fn tail_from(&self, run: RunNumber) -> Option<u64> {
        Some(self.tails.get(&run)?.front()?.number)
    }

    pub fn pop_tail(&mut self, run: RunNumber) -> Option<Entry> {
        let tail = self.tails.get_mut(&run)?;
        let entry = tail.pop_front()?;
        if tail.is_empty() {
            self.tails.remove(&run);
        }
        self.tail_bytes -= entry.size();
        Some(entry)
    }

    pub fn take_tails_below(&mut self, runs: RunNumber) -> impl Iterator<Item = Entry> {
        let runs: Vec<_> = self.tails.keys().copied().filter(|&run| run < runs).collect();
        runs.into_iter().flat_map(|run| self.take_tail(run))
    }

    fn take_tail(&mut self, run: RunNumber) -> VecDeque<Entry> {
        let tail = self.tails.remove(&run).unwrap_or_default();
        self.tail_bytes -= tail.iter().map(Entry::size).sum::<usize>();
        tail
    }

    pub fn changes(&mut self) -> Changes<'_> {
        let tails = self.tails.values_mut().map(|tail| &*tail.make_contiguous());
        Changes {
            deleted: &self.deleted,
            consumed: self.consumed.iter().map(|(&run, &from)| (run, from)).collect(),
            is_lasting: self.start.is_lasting,
            added: tails.chain(self.kept.values().map(std::slice::from_ref)).collect(),
        }
    }

    /// Follows a flush that has succeeded.
    pub fn clear(&mut self) {
        self.tail_bytes = 0;
        self.tails.clear();
        self.kept.clear();
        self.consumed.clear();
        self.deleted.clear();
        self.kept.shrink_if_sparse();
        self.deleted.shrink_if_sparse();
    }
}
