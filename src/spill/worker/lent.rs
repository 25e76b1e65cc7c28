//! The entries that a lasting backlog has read from their pages, and that have not finished.
//!
//! A run's records nearly always finish in order, so their pages can stay as they are and lose
//! entries from the front. Only an entry that is passed, or whose run stops moving, needs a page of
//! its own.

use std::collections::VecDeque;

use ahash::AHashMap;

use crate::spill::entry::{Entry, RunNumber};
use crate::table::Shrink;

#[derive(Default)]
pub(super) struct Lent {
    runs: AHashMap<RunNumber, LentRun>,
    run_of_entry: AHashMap<u64, RunNumber>,
}

#[derive(Default)]
struct LentRun {
    entries: VecDeque<Entry>,
    /// Whether none of them has finished since the last flush.
    is_idle: bool,
}

impl Lent {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn add(&mut self, entry: Entry) {
        self.run_of_entry.insert(entry.number, entry.run);
        self.runs.entry(entry.run).or_default().entries.push_back(entry);
    }

    /// If this entry is lent, forgets it and returns its run, with the entries that it has passed.
    pub fn finish(&mut self, number: u64) -> Option<(RunNumber, Vec<Entry>)> {
        let run = self.run_of_entry.remove(&number)?;
        let LentRun { entries, is_idle } = self.runs.get_mut(&run)?;
        let passed: Vec<_> =
            std::iter::from_fn(|| entries.pop_front().filter(|it| it.number != number)).collect();
        *is_idle = false;
        if entries.is_empty() {
            self.runs.remove(&run);
        }
        passed.iter().for_each(|entry| _ = self.run_of_entry.remove(&entry.number));
        Some((run, passed))
    }

    /// Takes out the entries, in order, of each run that has not moved since this was last called.
    pub fn take_idle(&mut self) -> Vec<Entry> {
        let idle = self.runs.extract_if(|_, run| std::mem::replace(&mut run.is_idle, true));
        let entries: Vec<_> = idle.flat_map(|(_, run)| run.entries).collect();
        entries.iter().for_each(|entry| _ = self.run_of_entry.remove(&entry.number));
        self.runs.shrink_if_sparse();
        self.run_of_entry.shrink_if_sparse();
        entries
    }
}
