//! The progress bar, and the account of a run.

use std::time::{Duration, Instant};

use ahash::AHashMap;
use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use lockset::{Report, Verdict};

use super::input::Extent;
use super::record::Key;
use crate::terminal::printable;

/// Keys are counted exactly up to this many.
const COUNTED_KEYS: usize = 16_384;

/// What keeps a run from going faster at one moment.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Limit {
    Jobs,
    Sticky,
    Store,
    KeyOrder,
    Retries,
    Input,
    Output,
}

pub struct Summary {
    /// The records that succeeded in earlier runs with the same journal.
    earlier: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub held_back: u64,
    pub stopped: u64,
    started: Instant,
    limits: AHashMap<Limit, u64>,
    keys: AHashMap<Key, u64>,
    are_counts_exact: bool,
}

impl Summary {
    pub fn new(earlier: u64) -> Self {
        Self {
            earlier,
            succeeded: 0,
            failed: 0,
            held_back: 0,
            stopped: 0,
            started: Instant::now(),
            limits: AHashMap::new(),
            keys: AHashMap::new(),
            are_counts_exact: true,
        }
    }

    pub fn total(&self) -> u64 {
        self.earlier.saturating_add(self.succeeded + self.unfinished())
    }

    pub fn unfinished(&self) -> u64 {
        self.failed + self.held_back + self.stopped
    }

    pub fn sample(&mut self, limit: Limit) {
        *self.limits.entry(limit).or_default() += 1;
    }

    /// Misra and Gries's count, which keeps the frequent keys in bounded memory.
    pub fn count(&mut self, key: &Key) {
        if let Some(count) = self.keys.get_mut(key) {
            *count += 1;
        } else if self.keys.len() < COUNTED_KEYS {
            self.keys.insert(key.clone(), 1);
        } else {
            self.are_counts_exact = false;
            self.keys.retain(|_, count| {
                *count -= 1;
                *count > 0
            });
        }
    }

    pub fn lines(&self, is_input_whole: bool) -> Vec<String> {
        let elapsed = self.started.elapsed().max(Duration::from_micros(1));
        let (total, succeeded) =
            (HumanCount(self.total()), HumanCount(self.total() - self.unfinished()));
        let mut first = match (is_input_whole, self.total() - self.earlier) {
            (true, _) => format!("{succeeded} of {total} succeeded"),
            (false, 0) => return vec!["no job was run".into()],
            (false, _) => {
                format!("the input was cut short after record {total}: {succeeded} succeeded")
            }
        };
        if self.earlier > 0 {
            first += &format!(" ({} in earlier runs)", HumanCount(self.earlier));
        }
        first += &self.troubles();
        let rate = (self.succeeded + self.failed) as f64 / elapsed.as_secs_f64();
        let rate =
            if rate < 100.0 { format!("{rate:.1}") } else { HumanCount(rate as u64).to_string() };
        first += &format!(", in {elapsed:.1?} ({rate} a second)");
        [Some(first), self.hottest(), self.main_limit()].into_iter().flatten().collect()
    }

    fn troubles(&self) -> String {
        let counts =
            [(self.failed, "failed"), (self.held_back, "held back"), (self.stopped, "not run")];
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        counts.map(|(count, what)| format!(", {} {what}", HumanCount(*count))).collect()
    }

    fn hottest(&self) -> Option<String> {
        let mut keys: Vec<_> = self.keys.iter().filter(|(_, count)| **count > 1).collect();
        keys.sort_unstable_by_key(|(key, count)| (std::cmp::Reverse(**count), *key));
        let bound = if self.are_counts_exact { "" } else { "at least " };
        let show = |(key, count): &(&Key, &u64)| {
            format!("{key:?} ({bound}{} records)", HumanCount(**count))
        };
        let shown: Vec<_> = keys.iter().take(3).map(show).collect();
        (!shown.is_empty()).then(|| format!("hottest keys: {}", shown.join(", ")))
    }

    fn main_limit(&self) -> Option<String> {
        let (limit, samples) = self.limits.iter().max_by_key(|(limit, n)| (**n, **limit))?;
        let share = samples * 100 / self.limits.values().sum::<u64>();
        let cause = match limit {
            Limit::Jobs => "the number of jobs: all were busy, so a higher -j may help",
            Limit::Sticky => {
                "--sticky: records waited for their own workers while others were free"
            }
            Limit::Store => "the store: records waited for its answer, or for other holders",
            Limit::KeyOrder => {
                "key order: records waited for their keys, so a higher -j will not help"
            }
            Limit::Retries => "the waits between retries",
            Limit::Input => "the input: jobs were free and no record was waiting",
            Limit::Output => "the output: it was read more slowly than the jobs wrote it",
        };
        Some(format!("limited {share}% of the time by {cause}"))
    }

    pub fn frame(
        &self,
        extent: &Extent,
        running: usize,
        report: &Report<Key>,
    ) -> impl FnOnce(&ProgressBar) + Send + use<> {
        let (expected, checked, total) = (extent.total(), extent.checking(), self.total());
        let message = match checked {
            Some(checked) => format!("checking the file: {} records", HumanCount(checked)),
            None => self.message(running, report),
        };
        move |bar| {
            let template = match expected {
                Some(_) => "{bar:16} {human_pos}/{human_len} {elapsed} {wide_msg}",
                None => "{spinner} {human_pos} {elapsed} {wide_msg}",
            };
            if let Ok(style) = ProgressStyle::with_template(template) {
                bar.set_style(style);
            }
            if checked.is_none() {
                bar.update(|state| {
                    state.set_len(expected.unwrap_or(0).max(total));
                    state.set_pos(total);
                });
            }
            bar.set_message(message);
        }
    }

    fn message(&self, running: usize, report: &Report<Key>) -> String {
        let verdict = match &report.verdict {
            Verdict::HotKey { key, .. } => format!("hot key {key:?}"),
            // The command cannot know how long a job should take, so it gives only the fact.
            Verdict::Stalled { holder, stalled_for } => {
                format!("key {:?} held for {:#}", holder.key, HumanDuration(*stalled_for))
            }
            Verdict::Saturated { .. } => "all jobs busy".into(),
            Verdict::Failing { share, .. } => format!("{:.0}% of attempts fail", share * 100.0),
            other => other.kind().replace('_', " "),
        };
        // The lag falls as records start, which is no progress if they then wait to retry.
        let is_failing = matches!(report.verdict, Verdict::Failing { .. });
        let left = report.lag.and_then(|lag| lag.time_to_catch_up);
        let left = left.filter(|left| !left.is_zero() && !is_failing);
        let left = left.map_or(String::new(), |left| format!("{:#} left, ", HumanDuration(left)));
        let (waiting, troubles) = (HumanCount(report.metrics.waiting), self.troubles());
        printable(&format!("{left}{running} running, {waiting} waiting{troubles}; {verdict}"))
    }
}
