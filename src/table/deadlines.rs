//! A binary heap of deadlines that can also remove any one of them in logarithmic time.

use super::Nanos;
use super::pool::NIL;

#[derive(Clone, Copy)]
struct Deadline {
    /// The time, then the order of insertion, so that equal deadlines pass first in, first out.
    rank: (Nanos, u64),
    id: u32,
}

#[derive(Default)]
pub(super) struct Deadlines {
    heap: Vec<Deadline>,
    /// Where each id stands in `heap`.
    positions: Vec<u32>,
    inserted: u64,
}

impl Deadlines {
    pub fn first(&self) -> Option<(Nanos, u32)> {
        self.heap.first().map(|deadline| (deadline.rank.0, deadline.id))
    }

    pub fn get(&self, id: u32) -> Option<Nanos> {
        Some(self.heap.get(*self.positions.get(id as usize)? as usize)?.rank.0)
    }

    /// Sets the deadline of `id`, replacing any that it had.
    pub fn set(&mut self, id: u32, at: Nanos) {
        self.remove(id);
        if self.positions.len() <= id as usize {
            self.positions.resize(id as usize + 1, NIL);
        }
        self.inserted += 1;
        let deadline = Deadline { rank: (at, self.inserted), id };
        self.heap.push(deadline);
        self.rise(self.heap.len() - 1, deadline);
    }

    #[inline]
    pub fn remove(&mut self, id: u32) {
        if let Some(position) = self.positions.get_mut(id as usize).filter(|at| **at != NIL) {
            let hole = std::mem::replace(position, NIL);
            self.fill(hole as usize);
        }
    }

    /// The last deadline is usually the latest, so the hole sinks to the bottom before it is filled.
    fn fill(&mut self, mut hole: usize) {
        let Some(last) = self.heap.pop() else { return };
        let len = self.heap.len();
        if hole == len {
            return;
        }
        while 2 * hole + 1 < len {
            let left = 2 * hole + 1;
            let right_first = left + 1 < len && self.heap[left + 1].rank < self.heap[left].rank;
            let child = left + usize::from(right_first);
            self.place(hole, self.heap[child]);
            hole = child;
        }
        self.rise(hole, last);
    }

    fn rise(&mut self, mut hole: usize, deadline: Deadline) {
        while hole > 0 && deadline.rank < self.heap[(hole - 1) / 2].rank {
            self.place(hole, self.heap[(hole - 1) / 2]);
            hole = (hole - 1) / 2;
        }
        self.place(hole, deadline);
    }

    fn place(&mut self, position: usize, deadline: Deadline) {
        self.heap[position] = deadline;
        self.positions[deadline.id as usize] = position as u32;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_first_deadline_is_the_earliest_and_then_the_oldest() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut deadlines = Deadlines::default();
        let mut model = BTreeMap::new();
        for step in 0..20_000 {
            let id = random.u32(..64);
            if random.bool() {
                let at = random.u64(..16);
                deadlines.set(id, at);
                model.insert(id, (at, step));
            } else {
                deadlines.remove(id);
                model.remove(&id);
            }
            let earliest = model.iter().min_by_key(|(_, rank)| **rank);
            assert_eq!(deadlines.first(), earliest.map(|(id, rank)| (rank.0, *id)));
        }
    }
}
