//! Holds that have left their Lock, and what their holders do with them.

use lockset::OwnedGuard;
#[cfg(feature = "arrow")]
use lockset::arrow::LockedBatch;
use tokio::time::Instant;

use crate::request::Id;
use crate::simulation::Simulation;

pub enum Grip {
    Guard(OwnedGuard<u8>),
    #[cfg(feature = "arrow")]
    Batch(LockedBatch),
    Detached {
        key: u8,
        token: u64,
    },
}

impl Grip {
    /// Whether any of its records has lost its keys. A detached hold has no way to ask.
    pub fn is_lost(&self) -> Option<bool> {
        match self {
            Self::Guard(guard) => Some(guard.is_lost()),
            #[cfg(feature = "arrow")]
            Self::Batch(batch) => Some(batch.is_lost()),
            Self::Detached { .. } => None,
        }
    }

    fn renew(&self) -> Option<bool> {
        match self {
            Self::Guard(guard) => Some(guard.renew().is_ok()),
            #[cfg(feature = "arrow")]
            Self::Batch(batch) => Some(batch.renew().is_ok()),
            Self::Detached { .. } => None,
        }
    }
}

pub struct Hold {
    pub ids: Vec<Id>,
    pub grip: Grip,
    /// Its lease started no later than this.
    pub leased_by: Instant,
}

impl Simulation {
    fn take_hold(&mut self) -> Option<Hold> {
        self.random.choice(0..self.holds.len()).map(|index| self.holds.swap_remove(index))
    }

    pub fn release(&mut self) {
        let Some(Hold { ids, grip, leased_by }) = self.take_hold() else { return };
        let (ids, was_held) = match grip {
            Grip::Guard(guard) => (ids, guard.unlock()),
            #[cfg(feature = "arrow")]
            Grip::Batch(batch) => self.release_rows(batch, leased_by),
            Grip::Detached { key, token } => {
                self.model.borrow_mut().note("unlock by token");
                let was_held = self.set.unlock(key, token);
                assert!(!self.set.unlock(key, token), "a repeated unlock freed something");
                (ids, was_held)
            }
        };
        self.check_loss(&ids, Some(leased_by), !was_held);
        let mut model = self.model.borrow_mut();
        model.note(if was_held { "unlock" } else { "late unlock" });
        model.requests.retain(|id, _| !ids.contains(id));
    }

    /// Frees some or all of a batch's rows. Returns those, and whether they all had their keys.
    #[cfg(feature = "arrow")]
    fn release_rows(&mut self, mut batch: LockedBatch, leased_by: Instant) -> (Vec<Id>, bool) {
        use crate::request::Work;

        let late = self.set.metrics().late;
        let mask: Vec<_> = (0..batch.num_rows()).map(|_| self.random.u8(..4) > 0).collect();
        let freed = if mask.contains(&true) && mask.contains(&false) {
            self.model.borrow_mut().note("some rows unlocked");
            let freed = batch.unlock_rows(&mask.into()).unwrap();
            self.holds.push(Hold { ids: batch.ids(), grip: Grip::Batch(batch), leased_by });
            freed
        } else {
            batch.unlock()
        };
        (freed.ids(), self.set.metrics().late == late)
    }

    pub fn renew_hold(&mut self) {
        let Some(mut hold) = self.take_hold() else { return };
        if let Some(is_renewed) = hold.grip.renew() {
            self.check_renewal(&hold.ids, Some(hold.leased_by), is_renewed);
            // Even a late renewal of a batch renews the rows that are left.
            hold.leased_by = Instant::now();
        }
        self.holds.push(hold);
    }

    pub fn renew_section(&mut self) {
        let model = self.model.borrow();
        let Some(running) = self.random.choice(model.sections.values()) else { return };
        let (ids, is_renewed) = (running.ids.clone(), running.attempt.renew().is_ok());
        let leased_by = running.is_overdue.then(|| model.requests[&ids[0]].leased_from);
        drop(model);
        self.check_renewal(&ids, leased_by, is_renewed);
    }

    fn check_renewal(&self, ids: &[Id], leased_by: Option<Instant>, is_renewed: bool) {
        self.check_answer(ids, leased_by, !is_renewed);
        let mut model = self.model.borrow_mut();
        model.note(if is_renewed { "renewed" } else { "late renewal" });
        for &id in ids.iter().filter(|_| is_renewed) {
            model.request(id).leased_from = Instant::now();
        }
    }

    pub fn detach(&mut self) {
        let Some(Hold { ids, grip, leased_by }) = self.take_hold() else { return };
        let model = self.model.borrow();
        let pick_key = |id| self.random.choice(model.requests[id].record.keys());
        let keys: Option<Vec<_>> = ids.iter().map(pick_key).collect();
        let (tokens, keys) = match (grip, keys) {
            (Grip::Guard(guard), Some(keys)) => (vec![guard.detach()], keys),
            // The rows of a chunk share a store's token, which then does not say which is freed.
            #[cfg(feature = "arrow")]
            (Grip::Batch(batch), Some(keys)) if !model.requests[&ids[0]].terms.is_on_store => {
                let tokens = batch.tokens().values().to_vec();
                batch.detach("token").unwrap();
                (tokens, keys)
            }
            (grip, _) => return self.holds.push(Hold { ids, grip, leased_by }),
        };
        for ((id, key), token) in ids.into_iter().zip(keys).zip(tokens) {
            self.holds.push(Hold { ids: vec![id], grip: Grip::Detached { key, token }, leased_by });
        }
    }

    /// Checks that a hold is lost only if it may be, and is lost if it must be. Without
    /// `leased_by`, its lease need not have ended yet.
    fn check_loss(&self, ids: &[Id], leased_by: Option<Instant>, is_lost: bool) {
        let model = self.model.borrow();
        let requests: Vec<_> = ids.iter().map(|id| &model.requests[id]).collect();
        if is_lost {
            return assert!(requests.iter().any(|it| it.may_be_lost()), "stolen: {requests:?}");
        }
        for request in requests {
            let is_over = leased_by.is_some_and(|start| request.is_past_lease(start));
            let was_told = request.second_loss.is_some_and(|loss| loss.was_told);
            assert!(!request.passed && !is_over && !was_told, "{request:?} should be lost");
        }
    }

    /// The same for a holder that has asked, and so must also learn of what its store has not told.
    pub fn check_answer(&self, ids: &[Id], leased_by: Option<Instant>, is_lost: bool) {
        self.check_loss(ids, leased_by, is_lost);
        let model = self.model.borrow();
        for request in ids.iter().map(|id| &model.requests[id]).filter(|_| !is_lost) {
            let has_second = request.second.is_none_or(|token| model.store.has(token));
            assert!(has_second && request.second_loss.is_none(), "{request:?} has no second hold");
        }
    }
}
