//! The Lock operator, as the first half of the pair.

use std::convert::Infallible;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::Stream;

use super::buffer::{Buffer, Pairable, Returned};
use super::error::{Error, HandedBack};
use super::intake::{ClosedOnDrop, Intake, PermitParts};
use super::mode::{Mode, Plain};
use super::progress::{Origins, Position};
use super::scheduler::jobs::Job;
use crate::set::LockSet;
use crate::table::{HoldId, State};

/// Passes each record on when its keys are free, and buffers it first in, first out until then.
///
/// It comes from [`lock_by`](crate::LockStreamExt::lock_by) and its relatives. Set its options,
/// and then either run sections with [`process`](Self::process), or use it as a stream of
/// [`Locked`](crate::Locked) records that a later [`unlock`](crate::LockStreamExt::unlock) frees.
///
/// The plain Lock cannot fail. An option that can refuse a record, or cancel its section, turns on
/// the **error port**: each item becomes a `Result` whose [`Error`] has the record and the reason.
///
/// When its buffer is full a Lock stops reading, so the records behind a stuck key can stop all the
/// others. `spill_to` keeps those records on disk instead, and
/// [`max_waiting_per_key`](Self::max_waiting_per_key) refuses them.
///
/// Dropping the Lock drops the records inside it, and counts them as cancelled.
///
/// # Cancel safety
///
/// `next()` is cancel safe: a record leaves the Lock only by being returned.
///
/// # Panics
///
/// An option panics if the Lock has already been polled, or if a limit is 0. If a key's `Eq`
/// panics, the set stays usable but the Lock does not: drop it.
#[must_use = "streams do nothing unless polled"]
pub struct Lock<B: Buffer, M = Plain> {
    pub(crate) intake: ClosedOnDrop<B>,
    mode: PhantomData<fn() -> M>,
}

impl<B: Buffer, M> Lock<B, M> {
    #[track_caller]
    pub(crate) fn new(buffer: B, set: &LockSet<B::Key>) -> Self {
        Self::from_intake(Intake::new(buffer, set))
    }

    pub(super) fn from_intake(intake: Intake<B>) -> Self {
        Self { intake: ClosedOnDrop::new(intake), mode: PhantomData }
    }

    /// Changes an option, and perhaps the mode with it.
    #[track_caller]
    pub(crate) fn with<N>(mut self, change: impl FnOnce(&mut Intake<B>)) -> Lock<B, N> {
        change(self.intake.configure());
        Lock { intake: self.intake, mode: PhantomData }
    }
}

// The input is pinned in a box of its own, and nothing else is ever pinned.
impl<B: Buffer, M> Unpin for Lock<B, M> {}

impl<B: Pairable, M: Mode> Stream for Lock<B, M> {
    type Item = M::Item<B::Locked, B::Work, B::InputError, Infallible>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let is_a_stage = this.intake.connection.shares_set && this.intake.enter_stage();
        let polled = this.run(cx);
        if is_a_stage {
            this.intake.leave_stage(0, false);
        }
        polled
    }
}

impl<B: Pairable, M: Mode> Lock<B, M> {
    #[inline(always)]
    fn run(&mut self, cx: &mut Context<'_>) -> Poll<Option<<Self as Stream>::Item>> {
        let intake = &mut *self.intake;
        let fail = |error| Poll::Ready(Some(M::item(Err(error))));
        intake.ensure_open(State::Held, M::HANDS_BACK, || false);
        loop {
            intake.connection.listen();
            if M::HANDS_BACK {
                intake.poll_drain();
                while let Some(returned) = intake.next_returned() {
                    if !returned.is_passed_on() {
                        let Returned { work, cause, mut origins } = returned;
                        return fail(Error::new(
                            cause,
                            HandedBack::new(work).with_positions(&mut origins),
                        ));
                    }
                }
                let outage = intake.take_outage().map(|outage| (outage, Origins::default()));
                if let Some((error, mut origins)) = outage.or_else(|| intake.next_undecodable()) {
                    return fail(error.into_error(&mut origins));
                }
            }
            if intake.must_yield(cx) {
                return Poll::Pending;
            }
            // There is one worker, which is downstream, so a round makes one job at most.
            let has_progressed = intake.round(cx, true, false);
            if let Some(Job::First { worker, end }) = intake.exchange.jobs.list.pop()
                && let Some(work) = intake.take_work(worker, end)
            {
                let PermitParts { set, holds, tokens, origins } = intake.take_permit_parts(end);
                if M::HANDS_BACK && origins.has_positions() {
                    finish_at_unlock(set, holds, origins);
                }
                let locked = B::lock(work, set.clone(), holds, tokens);
                intake.exchange.scheduler.give_back(worker);
                intake.end_round();
                return Poll::Ready(Some(M::item(Ok(locked))));
            }
            intake.end_round();
            if has_progressed {
                continue;
            }
            if let Some(last) = intake.end_of_run() {
                return last.map_or(Poll::Ready(None), fail);
            }
            if intake.sleep(cx) {
                return Poll::Pending;
            }
        }
    }
}

/// Has a backlog keep each record until its keys are freed.
#[inline(never)]
fn finish_at_unlock<K>(set: &LockSet<K>, holds: &[HoldId], origins: Origins) {
    // Declared before the access, so that they are dropped after it.
    let mut too_late = Vec::new();
    let mut table = set.table();
    for (&hold, position) in holds.iter().zip(origins.into_positions()) {
        let finish = || position.into_iter().for_each(Position::unlock);
        too_late.extend(table.at_end(hold, Box::new(finish)));
        table.step();
    }
}

impl<B: Buffer, M> fmt::Debug for Lock<B, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").finish_non_exhaustive()
    }
}
