//! What the set keeps beside a hold until that ends: whom to wake, and its second grant.

use std::sync::Arc;
use std::task::Waker;

use super::TableAccess;
use crate::table::{HoldId, Reason, State};

/// A hold's keys as granted by someone outside the process. Dropping it frees them there.
pub trait SecondHold: Send + Sync {
    /// Why they have been lost, if they have. It is called under the set's mutex.
    fn loss(&self) -> Option<Reason>;
}

#[derive(Default)]
pub(super) struct Watched {
    /// The tasks that await the hold's loss, each with the number of its future.
    wakers: Vec<(u64, Waker)>,
    second: Option<Arc<dyn SecondHold>>,
    at_end: Vec<Box<dyn FnOnce() + Send>>,
}

impl Watched {
    pub fn take_wakers(&mut self) -> impl Iterator<Item = Waker> {
        self.wakers.drain(..).map(|(_, waker)| waker)
    }

    pub fn end(&mut self) {
        self.second = None;
        self.at_end.drain(..).for_each(|call| call());
        self.take_wakers().for_each(Waker::wake);
    }
}

impl<K> TableAccess<'_, K> {
    /// Swaps the waker that a future has for the loss of a hold. Drop the old one after the access.
    pub(super) fn swap_loss_waker(&mut self, hold: HoldId, future: u64, waker: &mut Option<Waker>) {
        if self.watch(hold) {
            let wakers = &mut self.state().watched.entry(hold).or_default().wakers;
            let old = wakers.iter().position(|(id, _)| *id == future);
            let old = old.map(|position| wakers.swap_remove(position).1);
            wakers.extend(std::mem::replace(waker, old).map(|new| (future, new)));
        }
    }

    /// Keeps `second` until the hold ends. Drop what it returns after the access.
    #[must_use]
    pub fn attach(
        &mut self,
        hold: HoldId,
        second: Arc<dyn SecondHold>,
    ) -> Option<Arc<dyn SecondHold>> {
        if !self.watch(hold) {
            return Some(second);
        }
        self.state().watched.entry(hold).or_default().second.replace(second)
    }

    /// Has `call` made, outside the mutex, when the hold ends. It is returned if that has happened.
    #[must_use]
    pub fn at_end(
        &mut self,
        hold: HoldId,
        call: Box<dyn FnOnce() + Send>,
    ) -> Option<Box<dyn FnOnce() + Send>> {
        if !self.watch(hold) {
            return Some(call);
        }
        self.state().watched.entry(hold).or_default().at_end.push(call);
        None
    }

    /// Attaches the second grant of `lead` to a hold that has just been granted beside it.
    pub fn share_second(&mut self, lead: HoldId, follower: HoldId) {
        if let Some(second) = self.state().watched.get(&lead).and_then(|lead| lead.second.clone()) {
            drop(self.attach(follower, second));
        }
    }

    /// Why the second grant of a hold has been lost, if it has one and has lost it.
    pub fn second_loss(&mut self, hold: HoldId) -> Option<Reason> {
        self.state().watched.get(&hold)?.second.as_ref()?.loss()
    }

    /// Revokes a hold that is in use if it has lost its second grant. A parked hold keeps its keys
    /// in this process, and one that has not been started is asked for again by its Lock.
    pub fn check_second_grant(&mut self, hold: HoldId) {
        if let Some(reason) = self.second_loss(hold)
            && let Some(State::Held | State::Detached | State::Running | State::Paused) =
                self.hold_state(hold)
        {
            self.revoke(hold, reason);
        }
    }

    /// Whether a hold has ended, or has been asked to.
    pub fn is_lost(&mut self, hold: HoldId) -> bool {
        self.check_second_grant(hold);
        matches!(self.hold_state(hold), None | Some(State::Cancelling(_)))
    }
}
