//! Turns between groups, such as tenants, before the turns between the keys of each.

use std::collections::VecDeque;

use ahash::AHashMap;

use super::{Grant, Lane};
use crate::table::Shrink;

/// A group that has grants or running jobs. Its lanes are its retries and its first attempts.
#[derive(Default)]
struct Group {
    lanes: [VecDeque<Grant>; 2],
    /// Whether it is in each of the rings.
    is_in_ring: [bool; 2],
    running: usize,
}

pub(in crate::stream) struct Groups {
    groups: AHashMap<u64, Group>,
    /// For each lane, the groups that have grants in it, in the order of their turns. One that is
    /// at `max_running` when its turn comes drops out until one of its jobs ends.
    rings: [VecDeque<u64>; 2],
    pub max_running: usize,
}

fn index(lane: Lane) -> usize {
    usize::from(lane != Lane::Retries)
}

impl Groups {
    pub fn new() -> Self {
        Self { groups: AHashMap::new(), rings: Default::default(), max_running: usize::MAX }
    }

    /// How many groups may have a grant to give in this lane.
    pub fn len(&self, lane: Lane) -> usize {
        if lane == Lane::New { 0 } else { self.rings[index(lane)].len() }
    }

    pub fn is_empty(&self) -> bool {
        self.rings.iter().all(VecDeque::is_empty)
    }

    pub fn push(&mut self, id: u64, lane: Lane, grant: Grant) {
        self.groups.entry(id).or_default().lanes[index(lane)].push_back(grant);
        self.update(id);
    }

    pub fn pop(&mut self, lane: Lane) -> Option<Grant> {
        loop {
            let id = self.rings[index(lane)].pop_front()?;
            let group = self.groups.entry(id).or_default();
            group.is_in_ring[index(lane)] = false;
            let grants = &mut group.lanes[index(lane)];
            let grant = if group.running < self.max_running { grants.pop_front() } else { None };
            grants.shrink_if_sparse();
            self.update(id);
            if grant.is_some() {
                return grant;
            }
        }
    }

    /// Takes the next first attempt of a group whose turn it has just been, if that `fits`.
    pub fn pop_more(&mut self, id: u64, fits: impl FnOnce(Grant) -> bool) -> Option<Grant> {
        let grants = &mut self.groups.get_mut(&id)?.lanes[index(Lane::Released)];
        if fits(*grants.front()?) { grants.pop_front() } else { None }
    }

    pub fn note_started(&mut self, id: u64) {
        self.groups.entry(id).or_default().running += 1;
    }

    pub fn note_stopped(&mut self, id: u64) {
        self.groups.entry(id).or_default().running -= 1;
        self.update(id);
    }

    /// Takes out the first attempts that `is_picked` picks.
    pub fn remove_if(&mut self, mut is_picked: impl FnMut(Grant) -> bool) {
        let ids: Vec<u64> = self.groups.keys().copied().collect();
        for id in ids {
            let grants = &mut self.groups.entry(id).or_default().lanes[index(Lane::Released)];
            grants.retain(|&grant| !is_picked(grant));
            self.update(id);
        }
    }

    /// Puts a group in the rings that it belongs in, or forgets it if it has nothing.
    fn update(&mut self, id: u64) {
        let group = self.groups.entry(id).or_default();
        for (lane, ring) in self.rings.iter_mut().enumerate() {
            let belongs = !group.lanes[lane].is_empty() && group.running < self.max_running;
            if belongs && !std::mem::replace(&mut group.is_in_ring[lane], true) {
                ring.push_back(id);
            }
        }
        let has_grants = group.lanes.iter().any(|lane| !lane.is_empty());
        if group.running == 0 && !has_grants && group.is_in_ring == [false; 2] {
            self.groups.remove(&id);
            self.groups.shrink_if_sparse();
        }
    }
}
