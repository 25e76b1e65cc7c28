//! What the scheduler knows of a record beyond its keys, wherever that record is.

use ahash::AHashMap;

use super::pace::Quota;
use super::{Grant, Lane, WorkerId};
use crate::stream::buffer::Slot;
use crate::table::Shrink;

#[derive(Clone, Copy, Default)]
pub struct Label {
    /// A hash of its group, which is wide enough to stand for it.
    pub(crate) group: u64,
    pub(crate) quota: Option<Quota>,
    /// Whether it has waited for its pace, and so has had its turn counted.
    pub(crate) has_waited: bool,
}

impl Label {
    pub(crate) fn new(group: u64, quota: Option<Quota>) -> Self {
        Self { group, quota, has_waited: false }
    }
}

#[derive(Default)]
pub(in crate::stream) struct Labels {
    /// The quota of a record which has none of its own.
    pub quota: Option<Quota>,
    buffered: AHashMap<Slot, Label>,
    running: Vec<Label>,
    backing_off: AHashMap<u32, Label>,
}

impl Labels {
    fn of_lane(&mut self, lane: Lane) -> &mut AHashMap<u32, Label> {
        if lane == Lane::Retries { &mut self.backing_off } else { &mut self.buffered }
    }

    pub fn get(&mut self, lane: Lane, grant: Grant) -> Label {
        let label = self.of_lane(lane).get(&grant.slot).copied().unwrap_or_default();
        Label { quota: label.quota.or(self.quota), ..label }
    }

    pub fn set(&mut self, lane: Lane, slot: u32, label: Label) {
        self.of_lane(lane).insert(slot, label);
    }

    pub fn forget(&mut self, lane: Lane, slot: u32) {
        self.of_lane(lane).remove(&slot);
        self.of_lane(lane).shrink_if_sparse();
    }

    pub fn note_running(&mut self, worker: WorkerId, label: Label) {
        self.running.resize(self.running.len().max(worker as usize + 1), Label::default());
        self.running[worker as usize] = label;
    }

    /// That of the last job that a worker was given.
    pub fn of_worker(&self, worker: WorkerId) -> Label {
        self.running[worker as usize]
    }
}
