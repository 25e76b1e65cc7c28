//! Critical sections that end when, and how, the simulation says.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use lockset::Attempt;
use tokio::time::Instant;

use crate::request::{Id, State};
use crate::source::Account;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Success,
    PassingFault,
    LastingFault,
    Panic,
}

/// The payload of a planned panic.
pub struct Planned;

/// The simulation's handle on a section.
pub struct Running {
    pub ids: Vec<Id>,
    pub actor: usize,
    pub attempt: Attempt,
    pub can_fail: bool,
    /// Whether its operator has been polled since its lease ran out, which is when that takes effect.
    pub is_overdue: bool,
    pub ending: Option<Ending>,
    pub waker: Option<Waker>,
}

pub struct Section {
    account: Rc<Account>,
    ids: Vec<Id>,
}

impl Section {
    pub fn start(account: &Rc<Account>, ids: Vec<Id>, attempt: Attempt) -> Self {
        let (actor, plan) = (account.number, &account.plan);
        account.partitions.borrow().check_start(&ids);
        if attempt.number() == 1 {
            account.note("section");
            account.check_first_attempt(&[attempt.token()]);
        } else {
            account.note("retried");
            let is_retry = |it: &&Running| it.actor == actor && it.attempt.number() > 1;
            let others = account.model.borrow().sections.values().filter(is_retry).count();
            account.note_retry(others);
        }
        account.start(&ids, State::Running, &[attempt.token()]);

        let model = &mut *account.model.borrow_mut();
        for &id in &ids {
            assert_eq!(attempt.number(), model.request(id).attempts);
            model.request(id).leased_from = Instant::now();
        }
        let (ending, can_fail) =
            ((model.random.u8(..4) == 0).then_some(Ending::Success), !plan.is_plain);
        let running = Running {
            ids: ids.clone(),
            actor,
            attempt,
            can_fail,
            is_overdue: false,
            ending,
            waker: None,
        };
        model.sections.insert(ids[0], running);
        let busy = model.sections.values().filter(|running| running.actor == actor).count();
        assert!(busy <= plan.concurrency, "too many sections at once");
        Self { account: account.clone(), ids }
    }
}

impl Future for Section {
    type Output = Result<Vec<Id>, Ending>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { account, ids } = &*self;
        let is_cancelled = account.partitions.borrow().is_cancelled(ids[0]);
        assert!(!is_cancelled, "{ids:?} took a step after their partition was cancelled");
        let mut model = account.model.borrow_mut();
        let running = model.sections.get_mut(&ids[0]).unwrap();
        running.waker = Some(cx.waker().clone());
        let Some(ending) = running.ending else { return Poll::Pending };
        if matches!(ending, Ending::PassingFault | Ending::LastingFault) {
            return Poll::Ready(Err(ending));
        }
        model.requests.retain(|id, _| !ids.contains(id));
        if ending == Ending::Panic {
            account.source.borrow_mut().inside.retain(|id| !ids.contains(id));
            std::panic::resume_unwind(Box::new(Planned));
        }
        Poll::Ready(Ok(ids.clone()))
    }
}

impl Drop for Section {
    fn drop(&mut self) {
        let mut model = self.account.model.borrow_mut();
        model.sections.remove(&self.ids[0]);
        for id in &self.ids {
            model.requests.entry(*id).and_modify(|request| request.state = State::Stopped);
        }
    }
}
