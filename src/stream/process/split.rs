//! Splits a batch that has failed, again and again, until the record that is at fault is alone.
//!
//! Each piece keeps its records' holds, and waits for a worker as a retry does. Where it can, a split
//! goes between records that share no key, and both pieces run at once. Where it cannot, the second
//! piece waits until every hold of the first has ended.

use std::sync::Arc;

use ahash::AHashMap;

use super::driver::Driver;
use super::failure::Unfinished;
use crate::set::{Key, LockSet, WeakSet};
use crate::stream::buffer::Buffer;
use crate::stream::mode::Keep;
use crate::stream::permit::Stop;
use crate::stream::runner::{Runner, Section};
use crate::stream::scheduler::WorkerId;
use crate::table::{Access, HoldId, Nanos, State};

/// Leaves in some work the records that a mask picks, and returns the others, if it can.
pub(crate) type Split<W> = fn(&mut W, &[bool]) -> Option<W>;

/// For each hold, the first of those that it is joined to by keys which they write.
fn clusters<K>(set: &LockSet<K>, holds: &[HoldId]) -> Vec<usize> {
    fn root(parents: &mut [usize], mut at: usize) -> usize {
        while parents[at] != at {
            parents[at] = parents[parents[at]];
            at = parents[at];
        }
        at
    }
    let (mut parents, mut first_by_key) = (Vec::from_iter(0..holds.len()), AHashMap::new());
    let mut table = set.table();
    for (at, &hold) in holds.iter().enumerate() {
        for claim in table.claims_of(hold).into_iter().filter(|it| it.access() == Access::Exclusive)
        {
            let first = *first_by_key.entry(claim.key()).or_insert(at);
            let (ours, theirs) = (root(&mut parents, at), root(&mut parents, first));
            parents[ours.max(theirs)] = ours.min(theirs);
        }
        table.step();
    }
    drop(table);
    (0..holds.len()).map(|at| root(&mut parents, at)).collect()
}

/// Which records go in the first piece, and whether the second has to wait for that.
fn first_piece(clusters: &[usize]) -> (Vec<bool>, bool) {
    let mut distinct = clusters.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    match distinct[..] {
        [_] => ((0..clusters.len()).map(|at| at < clusters.len() / 2).collect(), true),
        _ => (clusters.iter().map(|&it| it < distinct[distinct.len() / 2]).collect(), false),
    }
}

/// Makes a piece due when it is dropped, which is when the last hold before it has ended.
struct SecondPiece<K> {
    set: WeakSet<K>,
    first_hold: HoldId,
    tag: u32,
    delay: Nanos,
}

impl<K> Drop for SecondPiece<K> {
    fn drop(&mut self) {
        let Some(set) = self.set.upgrade() else { return };
        let mut table = set.table();
        if table.hold_state(self.first_hold) == Some(State::Paused) {
            table.pause_from_now(self.first_hold, self.tag, Some(self.delay));
        }
    }
}

impl<K: Key> SecondPiece<K> {
    fn follow(self, set: &LockSet<K>, holds: &[HoldId]) {
        // Declared before the access, so that they are dropped after it.
        let (second, mut ended) = (Arc::new(self), Vec::new());
        let mut table = set.table();
        for &hold in holds {
            let second = second.clone();
            ended.extend(table.at_end(hold, Box::new(move || drop(second))));
            table.step();
        }
    }
}

impl<B, S, M, R> Driver<B, S, M, R>
where
    B: Buffer,
    S: Section<B::Work>,
    M: Keep<B::Work>,
    R: Runner<B::Key, S::Future>,
{
    /// Takes the records that `stays` does not pick out of a job.
    fn split_off(
        &mut self,
        job: &mut Unfinished<B::Key, B::Work>,
        stays: &[bool],
    ) -> Option<Unfinished<B::Key, B::Work>> {
        let work = (self.failures.split?)(&mut job.work, stays)?;
        Some(Unfinished {
            work,
            permit: job.permit.split_off(stays),
            attempts: job.attempts.afresh(),
        })
    }

    /// Splits a job that has failed for good, or returns it if that is not to be done.
    pub(super) fn split(
        &mut self,
        worker: WorkerId,
        mut first: Unfinished<B::Key, B::Work>,
    ) -> Option<Unfinished<B::Key, B::Work>> {
        if self.failures.split.is_none() || first.permit.holds().len() < 2 {
            return Some(first);
        }
        let set = first.permit.set().clone();
        let (stays, is_in_order) = first_piece(&clusters(&set, first.permit.holds()));
        let Some(second) = self.split_off(&mut first, &stays) else { return Some(first) };
        first.attempts = first.attempts.afresh();
        let (before, first_hold) = (first.permit.holds().to_vec(), second.permit.holds()[0]);
        self.pause(worker, first, 0, true);
        if let Some((tag, delay)) =
            self.pause(worker, second, 0, !is_in_order).filter(|_| is_in_order)
        {
            SecondPiece { set: WeakSet::new(&set), first_hold, tag, delay }.follow(&set, &before);
        }
        self.intake.exchange.scheduler.give_back(worker);
        None
    }

    /// Hands back those records of a piece whose keys an earlier piece has held back, and returns
    /// what is left.
    pub(super) fn without_held_back(
        &mut self,
        mut job: Unfinished<B::Key, B::Work>,
    ) -> Option<Unfinished<B::Key, B::Work>> {
        let mut table = job.permit.set().table();
        let mut reason = None;
        let mut is_free =
            |&hold| table.check_held_back(hold).inspect(|&it| reason = Some(it)).is_none();
        let stays: Vec<_> = job.permit.holds().iter().map(&mut is_free).collect();
        drop(table);
        let Some(reason) = reason else { return Some(job) };
        let (held_back, rest) =
            match stays.contains(&true).then(|| self.split_off(&mut job, &stays)) {
                Some(Some(held_back)) => (held_back, Some(job)),
                _ => (job, None),
            };
        self.stop(held_back, Stop::Lock(reason));
        rest
    }
}
