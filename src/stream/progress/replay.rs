//! Reads again the records that a snapshot covers, and decides which of them run.
//!
//! A record runs if its position is listed as unfinished, or if it has to follow a record that is
//! listed or has run again. That finds every unfinished record, provided that the records and their
//! keys are as they were. Two checks see to that:
//!
//! - Each listed record must come, with the keys that it had. If not, all that follows runs.
//! - The *stretch* from one listed position to the next must have the checksum that it had, if it
//!   may have unfinished records that are not listed. If not, and a record in it has been skipped,
//!   it is too late to run that. The replay is then *mismatched*: nothing more runs, and the
//!   checkpoint stays where the snapshot had it.

use super::footprint::{Footprint, LaggingKeys};
use super::snapshot::{Listed, Snapshot};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Run,
    /// It has finished, beyond the checkpoint.
    Skip,
    /// It is at or before the checkpoint, or the replay is mismatched.
    Ignore,
}

pub(super) struct Replay {
    pub snapshot: Snapshot,
    /// How many of its listed records have been reached.
    reached: usize,
    /// Those among them that have yet to come.
    missing: Vec<Listed>,
    stretch: Stretch,
    lagging: LaggingKeys,
    latest: Option<u64>,
    /// Whether every record from now on runs.
    pub is_over: bool,
    pub is_mismatched: bool,
}

#[derive(Default)]
struct Stretch {
    /// The listed position that it starts at.
    start: Option<u64>,
    expected: Option<u32>,
    checksum: u32,
    has_skipped: bool,
}

impl Replay {
    pub fn new(snapshot: Snapshot) -> Self {
        let (reached, missing, stretch, lagging, latest, is_over, is_mismatched) =
            Default::default();
        Self { snapshot, reached, missing, stretch, lagging, latest, is_over, is_mismatched }
    }

    /// Whether it may skip records beyond the checkpoint.
    pub fn is_skipping(&self) -> bool {
        !self.snapshot.listed.is_empty()
    }

    pub fn step(&mut self, position: u64, keys: &Footprint) -> Step {
        if self.is_mismatched {
            return Step::Ignore;
        }
        let has_gone_back = self.latest.replace(position) > Some(position);
        if !has_gone_back && Some(position) <= self.snapshot.position {
            return Step::Ignore;
        }
        let mut step = Step::Run;
        if has_gone_back || !self.reach(position) {
            self.end();
        } else {
            step = self.decide(position, keys);
            if self.snapshot.is_unique && position == self.snapshot.high {
                self.end();
            }
        }
        if self.is_mismatched { Step::Ignore } else { step }
    }

    /// Moves on to `position`, and says whether the snapshot still applies there.
    fn reach(&mut self, position: u64) -> bool {
        while let Some(&next) = self.snapshot.listed.get(self.reached)
            && next.position <= position
        {
            if self.stretch.start != Some(next.position) {
                if !self.missing.is_empty() || !self.stretch.is_right() {
                    return false;
                }
                self.stretch = Stretch { start: Some(next.position), ..Stretch::default() };
            }
            self.stretch.expected = next.stretch;
            self.missing.push(next);
            self.reached += 1;
        }
        let is_any_gone = !self.missing.is_empty() && self.stretch.start < Some(position);
        self.is_skipping() && position <= self.snapshot.high && !is_any_gone
    }

    fn decide(&mut self, position: u64, keys: &Footprint) -> Step {
        let (stretch, as_listed) = (&mut self.stretch, Listed::new(position, keys));
        stretch.checksum = stretch.checksum.wrapping_add(keys.checksum(position));
        let is_finished =
            matches!(self.missing[..], [it] if it.is_finished && it.keys == as_listed.keys);
        self.missing.retain(|listed| listed.keys != as_listed.keys);
        if is_finished && !self.lagging.block(keys) {
            self.lagging.add(keys);
            Step::Skip
        } else if stretch.start.is_none_or(|start| start == position) || self.lagging.block(keys) {
            self.lagging.add(keys);
            Step::Run
        } else {
            stretch.has_skipped = true;
            Step::Skip
        }
    }

    /// An input that is cut short says nothing against the snapshot, which then stays as it is.
    pub fn end_input(&mut self) {
        let is_cut_short = self.is_skipping() && self.latest < Some(self.snapshot.high);
        if !is_cut_short || !self.stretch.is_right() {
            self.end();
        }
    }

    /// No more of the snapshot's records come, or it no longer applies.
    fn end(&mut self) {
        self.is_mismatched |= !self.stretch.is_right();
        self.is_over = !self.is_mismatched;
        self.snapshot = Snapshot::at(self.snapshot.position, self.snapshot.is_unique);
    }
}

impl Stretch {
    fn is_right(&self) -> bool {
        !self.has_skipped || self.expected.is_none_or(|expected| expected == self.checksum)
    }
}
