//! Splits a batch that has failed, again and again, until the record that is at fault is alone.
//!
//! Each piece keeps its records' holds, and waits for a worker as a retry does. Where it can, a split
//! goes between records that share no key, and both pieces run at once. Where it cannot, the second
//! piece waits until every hold of the first has ended.

use std::sync::{Arc, Weak};

use ahash::AHashMap;

use super::driver::Driver;
use super::failure::{BackingOff, Unfinished};
use crate::set::{Key, LockSet, WeakSet};
use crate::stream::buffer::Buffer;
use crate::stream::mode::Keep;
use crate::stream::permit::Stop;
use crate::stream::progress::Origins;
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

/// Which records go in the first piece, and whether the second has to wait for that. One cluster is
/// halved in the order of the input, where that is known, since a drain hands pieces back in it.
fn first_piece(clusters: &[usize], origins: &Origins) -> (Vec<bool>, bool) {
    let is_one = clusters.iter().all(|&cluster| cluster == 0);
    let mut ranks: Vec<_> = origins.iter().map(|origin| origin.sequence).collect();
    if !is_one {
        ranks = clusters.iter().map(|&cluster| cluster as u64).collect();
    } else if ranks.is_empty() {
        ranks.extend(0..clusters.len() as u64);
    }
    let mut distinct = ranks.clone();
    distinct.sort_unstable();
    distinct.dedup();
    (ranks.iter().map(|&rank| rank < distinct[distinct.len() / 2]).collect(), is_one)
}

/// Makes a piece due when it is dropped, which is when the last hold before it has ended.
pub(super) struct SecondPiece<K> {
    set: WeakSet<K>,
    holds: Vec<HoldId>,
    tag: u32,
    delay: Nanos,
}

impl<K> Drop for SecondPiece<K> {
    fn drop(&mut self) {
        let Some(set) = self.set.upgrade() else { return };
        let mut table = set.table();
        let is_left = |hold: &&HoldId| table.hold_state(**hold) == Some(State::Paused);
        if let Some(&first) = self.holds.iter().find(is_left) {
            table.pause_from_now(first, self.tag, Some(self.delay));
        }
    }
}

impl<K: Key> SecondPiece<K> {
    fn follow(self, set: &LockSet<K>, holds: &[HoldId]) -> Weak<Self> {
        // Declared before the access, so that they are dropped after it.
        let (second, mut ended) = (Arc::new(self), Vec::new());
        let mut table = set.table();
        for &hold in holds {
            let second = second.clone();
            ended.extend(table.at_end(hold, Box::new(move || drop(second))));
            table.step();
        }
        Arc::downgrade(&second)
    }
}

impl<K: Key, W> Unfinished<K, W> {
    /// Takes out the records that `stays` does not pick.
    fn split_off(&mut self, split: Split<W>, stays: &[bool]) -> Option<Self> {
        let work = split(&mut self.work, stays)?;
        Some(Self { work, permit: self.permit.split_off(stays), attempts: self.attempts.afresh() })
    }
}

impl<B, S, M, R> Driver<B, S, M, R>
where
    B: Buffer,
    S: Section<B::Work>,
    M: Keep<B::Work>,
    R: Runner<B::Key, S::Future>,
{
    /// Splits a job that has failed for good, or returns it if that is not to be done.
    pub(super) fn split(
        &mut self,
        worker: WorkerId,
        mut first: Unfinished<B::Key, B::Work>,
    ) -> Option<Unfinished<B::Key, B::Work>> {
        let Some(split) = self.failures.split.filter(|_| first.permit.holds().len() > 1) else {
            return Some(first);
        };
        let set = first.permit.set().clone();
        let (stays, is_in_order) =
            first_piece(&clusters(&set, first.permit.holds()), &first.permit.origins);
        let Some(second) = first.split_off(split, &stays) else { return Some(first) };
        first.attempts = first.attempts.afresh();
        let (before, holds) = (first.permit.holds().to_vec(), second.permit.holds().to_vec());
        self.pause(worker, first, 0, true);
        if let Some((tag, delay)) =
            self.pause(worker, second, 0, !is_in_order).filter(|_| is_in_order)
        {
            let second = SecondPiece { set: WeakSet::new(&set), holds, tag, delay };
            self.failures.backing_off[tag].second_piece = second.follow(&set, &before);
        }
        self.intake.exchange.scheduler.give_back(worker);
        None
    }

    /// If a job waits for the piece before it, hands back those of its records that have lost their
    /// keys, and says whether others are left. Those must not come out ahead of that piece.
    pub(super) fn stop_lost_records(&mut self, tag: u32, why: Stop) -> bool {
        let Some(BackingOff { job, second_piece, .. }) = self.failures.backing_off.get_mut(tag)
        else {
            return false;
        };
        let table = job.permit.set().table();
        let stays: Vec<_> =
            job.permit.holds().iter().map(|&it| table.cancellation(it).is_none()).collect();
        drop(table);
        // Once it has been made due, that hangs on one of its holds, which may be among the lost.
        let waits = second_piece.strong_count() > 0;
        let is_mixed = waits && stays.contains(&true) && stays.contains(&false);
        let lost =
            self.failures.split.filter(|_| is_mixed).and_then(|split| job.split_off(split, &stays));
        lost.map(|lost| self.stop(lost, why)).is_some()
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
        let (held_back, rest) = match self
            .failures
            .split
            .filter(|_| stays.contains(&true))
            .and_then(|it| job.split_off(it, &stays))
        {
            Some(held_back) => (held_back, Some(job)),
            _ => (job, None),
        };
        self.stop(held_back, Stop::Lock(reason));
        rest
    }
}
