//! `prio-graph` on a continuous stream, with arrival order as the priority.

use std::cmp::Reverse;
use std::time::Duration;

use prio_graph::{AccessKind, GraphNode, PrioGraph, TopLevelId};

use super::scheduler::{self, Scheduler, WINDOW};
use crate::input::record::Record;
use crate::input::section::PendingOnce;
use crate::input::shapes::{Shape, distinct};

pub fn process<const PAD: usize>(shape: &Shape) -> Duration {
    scheduler::process::<PendingOnce, PAD, _>(shape, || Window {
        graph: PrioGraph::new(|&id: &u32, _: &GraphNode<u32>| Oldest(Reverse(id))),
        records: Vec::new(),
        finished: 0,
    })
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Oldest(Reverse<u32>);

impl TopLevelId<u32> for Oldest {
    fn id(&self) -> u32 {
        self.0.0
    }
}

/// Records enter as slots come free. The graph forgets nothing until it is cleared, so after each
/// `WINDOW` of them it is drained and cleared.
struct Window<F: Fn(&u32, &GraphNode<u32>) -> Oldest, const PAD: usize> {
    graph: PrioGraph<u32, u64, Oldest, F>,
    /// Indexed by the graph's ids.
    records: Vec<Record<PAD>>,
    finished: usize,
}

impl<F: Fn(&u32, &GraphNode<u32>) -> Oldest, const PAD: usize> Scheduler<PAD> for Window<F, PAD> {
    type Hold = u32;

    fn has_room(&self) -> bool {
        self.records.len() < WINDOW
    }

    fn admit(&mut self, record: Record<PAD>) -> Option<(Record<PAD>, u32)> {
        let writes = distinct(record.keys).map(|key| (key, AccessKind::Write));
        self.graph.insert_transaction(self.records.len() as u32, writes);
        self.records.push(record);
        self.next_granted()
    }

    fn next_granted(&mut self) -> Option<(Record<PAD>, u32)> {
        self.graph.pop().map(|id| (self.records[id as usize].clone(), id))
    }

    fn release(&mut self, _: &Record<PAD>, id: u32) {
        self.graph.unblock(&id);
        self.finished += 1;
        if self.finished == WINDOW {
            self.graph.clear();
            self.records.clear();
            self.finished = 0;
        }
    }
}
