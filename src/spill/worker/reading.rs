//! Finds the entries that the Lock asks for: of one run, or of all in the order of their arrival.

use std::collections::{BTreeMap, VecDeque};

use super::Worker;
use crate::spill::BacklogError;
use crate::spill::channel::{Read, Source};
use crate::spill::entry::{Entry, RunNumber};
use crate::spill::error::Fault;
use crate::spill::pages::damaged;

/// The reading of every run at once, in the order of arrival. Only the pages of one flush overlap.
#[derive(Default)]
pub(super) struct Scan {
    loaded: BTreeMap<u64, Entry>,
    /// The `first` of the last page that has been loaded.
    after: u64,
    has_ended: bool,
}

impl Scan {
    /// Whether no page that has yet to be loaded can have an entry before the lowest that has been.
    fn has_next(&self) -> bool {
        self.loaded.keys().next().is_some_and(|&lowest| lowest <= self.after)
    }
}

impl Worker {
    /// Returns the answers, and a failure if there was one. A read that fails is kept for later.
    pub(super) fn answer(
        &mut self,
        reads: Vec<Read>,
    ) -> (Vec<(Read, Vec<Entry>)>, Option<BacklogError>) {
        let (mut answers, mut failure) = (Vec::new(), None);
        for read in reads {
            match self.read(read) {
                Ok(entries) => answers.push((read, entries)),
                Err(fault) => {
                    self.failed_reads.push(read);
                    failure = Some(fault.at(&self.path));
                }
            }
        }
        (answers, failure)
    }

    fn read(&mut self, read: Read) -> Result<Vec<Entry>, Fault> {
        let tail_from = match read.from {
            Source::Run(run, _) if self.unwritten.is_forgotten(run) => return Ok(Vec::new()),
            Source::Run(run, _) => self.unwritten.tail_from(run).unwrap_or(u64::MAX),
            Source::RunsBelow(_) => u64::MAX,
        };
        let (mut entries, mut bytes, mut page) = (Vec::<Entry>::new(), 0, VecDeque::new());
        while entries.is_empty() || (entries.len() < read.entries && bytes < read.bytes) {
            let next = match read.from {
                Source::Run(run, from) => {
                    let from = entries.last().map_or(from, |last| last.number + 1);
                    self.next_of_run(run, from, &mut page)
                }
                Source::RunsBelow(runs) => self.next_of_all(runs),
            };
            match next {
                Ok(Some(entry)) => {
                    bytes += entry.bytes.len();
                    entries.push(entry);
                }
                Err(fault) if entries.is_empty() => return Err(fault),
                _ => break,
            }
        }
        let Source::Run(run, _) = read.from else { return Ok(entries) };
        let last = entries.last().ok_or_else(damaged)?.number;
        if self.start.is_lasting {
            let (written, unwritten) =
                entries.split_at(entries.partition_point(|it| it.number < tail_from));
            written.iter().for_each(|entry| self.unwritten.lend(entry.clone()));
            unwritten.iter().for_each(|entry| self.unwritten.keep(entry.clone()));
        } else {
            self.unwritten.consume(run, last + 1);
        }
        Ok(entries)
    }

    /// `page` has the rest of the page that the entry before came from.
    fn next_of_run(
        &mut self,
        run: RunNumber,
        from: u64,
        page: &mut VecDeque<Entry>,
    ) -> Result<Option<Entry>, Fault> {
        if page.is_empty() && self.unwritten.tail_from(run).is_none_or(|first| first > from) {
            *page = self.pages.of_run(run, from)?.unwrap_or_default();
        }
        Ok(page.pop_front().or_else(|| self.unwritten.pop_tail(run)))
    }

    fn next_of_all(&mut self, runs: RunNumber) -> Result<Option<Entry>, Fault> {
        while !self.scan.has_ended && !self.scan.has_next() {
            let Some(page) = self.pages.next(self.scan.after, runs)? else {
                self.scan.has_ended = true;
                let entries = self.unwritten.take_tails_below(runs);
                self.scan.loaded.extend(entries.map(|entry| (entry.number, entry)));
                break;
            };
            self.scan.after = page[0].number;
            if self.start.is_lasting {
                self.unwritten.delete_page(page[0].number);
                page.iter().for_each(|entry| self.unwritten.keep(entry.clone()));
            }
            self.scan.loaded.extend(page.into_iter().map(|entry| (entry.number, entry)));
        }
        Ok(self.scan.loaded.pop_first().map(|(_, entry)| entry))
    }
}
