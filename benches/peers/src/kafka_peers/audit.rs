//! Checks and counts one run's sections, as `jvm/Audit.java` does.

use std::time::{Duration, Instant};

use crate::workload::{KEYS, PARTITIONS, Record, micros_now};

pub struct Audit {
    /// For each key, how many of its records have finished, and whether one is running.
    keys: Vec<(u32, bool)>,
    window: Duration,
    pub began: Option<Instant>,
    pub finished: u64,
    repeats: u64,
    /// After a kill, a bit for each partition that has yet to give a record.
    unseen: u32,
    /// Sections that started beside another of their key, or before an earlier one had finished.
    faults: u64,
    delays: Vec<u64>,
}

impl Audit {
    pub fn new(window: Duration, finished_before: &str) -> Self {
        let mut keys: Vec<_> =
            finished_before.split_terminator(',').map(|it| (it.parse().unwrap(), false)).collect();
        keys.resize(KEYS as usize, (0, false));
        let unseen = if finished_before.is_empty() { 0 } else { (1 << PARTITIONS) - 1 };
        let (began, finished, repeats, faults, delays) = Default::default();
        Self { keys, window, began, finished, repeats, unseen, faults, delays }
    }

    pub fn start(&mut self, record: &Record) {
        let began = self.began.get_or_insert_with(Instant::now);
        let (expected, is_running) = &mut self.keys[record.key as usize];
        self.faults += u64::from(std::mem::replace(is_running, true) || record.number > *expected);
        self.repeats += u64::from(record.number < *expected);
        self.unseen &= !(1 << (record.key % PARTITIONS));
        // The first half clears what was sent while the group formed.
        if record.sent != 0 && began.elapsed() > self.window / 2 {
            self.delays.push(micros_now().saturating_sub(record.sent));
        }
    }

    pub fn finish(&mut self, record: &Record) {
        let key = &mut self.keys[record.key as usize];
        *key = (key.0.max(record.number + 1), false);
        self.finished += 1;
    }

    /// It changes for as long as more repeats may come.
    pub fn progress(&self) -> (u64, u64) {
        (self.repeats, if self.unseen == 0 { 0 } else { self.finished })
    }

    pub fn report(&mut self) -> String {
        let micros = self.began.unwrap().elapsed().as_micros();
        self.delays.sort_unstable();
        let p99 = self.delays.get(self.delays.len() * 99 / 100).unwrap_or(&0);
        let counts: Vec<_> = self.keys.iter().map(|(count, _)| count.to_string()).collect();
        let Self { finished, faults, repeats, .. } = self;
        format!("end {finished} {micros} {faults} {repeats} {p99} {}", counts.join(","))
    }
}
