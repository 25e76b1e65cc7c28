//! The tasks of the simulation, which are Locks and requests for guards.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;

use futures::channel::oneshot;
use futures::stream::LocalBoxStream;
use futures::{FutureExt, StreamExt};
use lockset::{Checkpoint, LockSet, OwnedGuard, Reason};

use crate::holds::Grip;
use crate::plan::{Operator, Terms};
use crate::request::Id;
use crate::source::Account;

/// An item of any of the actors' streams.
pub enum Item {
    Granted {
        ids: Vec<Id>,
        tokens: Vec<u64>,
        grip: Grip,
    },
    Output(Vec<Id>),
    HandedBack(Returned),
    /// With the number of records that had arrived before it.
    InputError(Id),
}

impl Item {
    pub fn guard(id: Id, guard: OwnedGuard<u8>) -> Self {
        Self::Granted { ids: vec![id], tokens: vec![guard.token()], grip: Grip::Guard(guard) }
    }
}

pub type Items = LocalBoxStream<'static, Item>;

pub struct Returned {
    pub ids: Vec<Id>,
    pub reason: Option<Reason>,
    pub holds_keys: bool,
    pub settle: Box<dyn FnOnce()>,
}

pub struct Woken(pub AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

pub struct Actor {
    pub stream: Items,
    pub woken: Arc<Woken>,
    pub account: Rc<Account>,
    pub drain: Option<oneshot::Sender<()>>,
    pub checkpoint: Option<Checkpoint>,
}

impl Actor {
    pub fn new(
        stream: Items,
        account: Rc<Account>,
        drain: Option<oneshot::Sender<()>>,
        checkpoint: Option<Checkpoint>,
    ) -> Self {
        Self { stream, woken: Arc::new(Woken(true.into())), account, drain, checkpoint }
    }

    pub fn is_woken(&self) -> bool {
        self.woken.0.load(Ordering::SeqCst)
    }

    pub fn is_guard(&self) -> bool {
        self.account.plan.operator == Operator::Guard
    }

    pub fn guard(set: &LockSet<u8>, account: Rc<Account>) -> Self {
        let record = account.model.borrow_mut().arrive(&account.plan, 0);
        let (id, terms) = (record.id, account.plan.terms);
        let Terms { lease, max_wait, max_waiting_per_key, refuses_when_full, .. } = terms;
        let request =
            set.lock_all(record.keys()).shared_if(|key| record.only_reads(*key)).lease(lease);
        let answer = if terms.can_refuse() {
            let request = request.max_waiting(refuses_when_full.then_some(2)).max_wait(max_wait);
            request.max_waiting_per_key(max_waiting_per_key).enqueue().boxed()
        } else {
            request.enqueue().map(Ok).boxed()
        };
        let item = answer.map(move |answer| match answer {
            Ok(guard) => Item::guard(id, guard),
            Err(reason) => Item::HandedBack(Returned {
                ids: vec![id],
                reason: Some(reason),
                holds_keys: false,
                settle: Box::new(|| ()),
            }),
        });
        account.source.borrow_mut().inside.insert(id);
        account.source.borrow_mut().saw_end = true;
        Self::new(item.into_stream().boxed_local(), account, None, None)
    }
}
