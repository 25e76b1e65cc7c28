//! Polls an actor only when it has been woken, and checks what comes out.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};

use futures::StreamExt;
use lockset::Reason;
use tokio::time::Instant;

use crate::actors::{Item, Returned};
use crate::holds::Hold;
use crate::model::Model;
use crate::plan::Operator;
use crate::request::State;
use crate::section::Planned;
use crate::simulation::Simulation;
use crate::source::Account;

impl Simulation {
    /// Polls an actor that has been woken, or shows that one that has not has nothing to do.
    pub fn poll_any(&mut self, is_woken: bool) {
        let Some(number) = self.pick_actor(|actor| actor.is_woken() == is_woken) else { return };
        let progress = |model: &Model| {
            (model.received, model.starts, model.sections.len(), model.store.open_asks())
        };
        let before = progress(&self.model.borrow());
        let actor = self.actors.get_mut(&number).unwrap();
        let account = actor.account.clone();
        if is_woken && !actor.is_guard() {
            account.see_ready(&self.set.holders());
        }
        let revoked = account.partitions.borrow().revoked();
        let mut cancelled = revoked.clone();
        cancelled.retain(|&id| account.partitions.borrow().is_cancelled(id));

        actor.woken.0.store(false, Ordering::SeqCst);
        let waker = Waker::from(actor.woken.clone());
        let poll = || actor.stream.poll_next_unpin(&mut Context::from_waker(&waker));
        let polled = catch_unwind(AssertUnwindSafe(poll)).map_err(|panic| {
            panic.downcast::<Planned>().unwrap_or_else(|other| resume_unwind(other))
        });

        account.forget_dropped();
        account.check_evicted(&revoked);
        account.check_stopped(&cancelled);
        self.follow_rejoin(&account);
        // A panic cuts the poll short, and leaves the leases to the next.
        if polled.is_ok() {
            self.model.borrow_mut().mark_overdue(number);
        }
        let is_idle = matches!(polled, Ok(Poll::Pending));
        let did_nothing = is_idle && progress(&self.model.borrow()) == before;
        assert!(is_woken || did_nothing, "actor {number} had work and was not woken");
        if !is_idle {
            waker.wake();
        }
        match polled {
            Ok(Poll::Pending) => {}
            Ok(Poll::Ready(Some(item))) => self.take(&account, item),
            Ok(Poll::Ready(None)) => {
                self.actors.remove(&number);
                let source = account.source.borrow();
                assert!(source.saw_end || source.is_draining, "it ended before its input");
                assert!(source.inside.is_empty(), "records were lost: {:?}", source.inside);
                assert!(!source.has_error_inside, "an error from the input was lost");
            }
            Err(_) => account.note("panic"),
        }
    }

    /// A guard that has joined its queues again shows only in the count of what was received.
    fn follow_rejoin(&self, account: &Account) {
        let mut model = self.model.borrow_mut();
        let may_rejoin =
            account.plan.operator == Operator::Guard && !account.plan.terms.can_refuse();
        if may_rejoin && self.set.metrics().received > model.received {
            model.rejoin(*account.source.borrow().inside.first().expect("the guard is waiting"));
        }
    }

    fn take(&mut self, account: &Account, item: Item) {
        let ids = match &item {
            Item::Granted { ids, .. }
            | Item::Output(ids)
            | Item::HandedBack(Returned { ids, .. }) => ids.clone(),
            Item::InputError(_) => Vec::new(),
        };
        if account.plan.window.is_some() {
            account.note("ordered output");
            let is_in_order = ids.iter().min() == account.source.borrow().inside.first();
            assert!(is_in_order, "{ids:?} came out of input order");
        }
        match item {
            Item::Granted { ids, tokens, grip } => {
                let is_instant = account.plan.terms.has_instant_lease();
                assert!(is_instant || grip.is_lost() == Some(false), "{ids:?} came out lost");
                if account.plan.operator == Operator::Pair {
                    account.note("passed downstream");
                    account.check_first_attempt(&tokens);
                }
                account.start(&ids, State::Held, &tokens);
                self.holds.push(Hold { ids, grip, leased_by: Instant::now() });
            }
            Item::Output(ids) => {
                account.source.borrow_mut().unfinished.retain(|id, _| !ids.contains(id));
            }
            Item::HandedBack(returned) => {
                let Returned { reason, holds_keys, .. } = returned;
                account.note(&reason.map_or("failed for good".into(), |it| format!("{it:?}")));
                assert!(account.source.borrow().is_draining || reason != Some(Reason::Drained));
                self.model.borrow_mut().hand_back(&account.plan, &ids, reason, holds_keys);
                self.returned.push((account.number, returned));
            }
            Item::InputError(arrivals) => {
                account.note("input error");
                let source = &mut *account.source.borrow_mut();
                assert!(std::mem::take(&mut source.has_error_inside));
                assert_eq!(source.inside.range(..arrivals).next(), None, "an error overtook");
            }
        }
        let inside = &mut account.source.borrow_mut().inside;
        assert!(ids.iter().all(|id| inside.remove(id)), "{ids:?} came out twice");
    }
}
