//! A guard that needs a second grant, from outside the process, after the table's.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use super::{Acquire, Guard, Key, Reach, SecondHold, WeakSet};
use crate::table::{HoldId, Reason, State};

/// What the second grant is asked for with.
pub(crate) struct SecondRequest {
    pub names: Vec<String>,
    pub owner: Option<Arc<str>>,
    pub max_wait: Option<Duration>,
}

/// A hold that the table has granted, and that may not be used yet.
pub(crate) struct Deferred<'a, K> {
    guard: Guard<'a, K>,
    hold: HoldId,
    set: WeakSet<K>,
}

impl<'a, K: Key, const REFUSABLE: bool> Acquire<'a, K, REFUSABLE> {
    /// Waits for the table's grant. `name` gives a key's name from that of its set.
    pub(crate) async fn defer(
        mut self,
        name: impl Fn(&str, &K) -> String,
    ) -> Result<(Deferred<'a, K>, SecondRequest), Reason> {
        let set = self.request.set.clone();
        let options = self.request.options();
        let second = SecondRequest {
            names: options.keys.iter().map(|key| name(set.name(), &key.key)).collect(),
            owner: options.terms.owner.clone(),
            max_wait: options.terms.max_wait.map(Duration::from_nanos),
        };
        (options.reach, options.terms.lease_starts_at_grant) = (Reach::Store, false);
        // A request that will not wait still needs time for the store's answer.
        if options.terms.max_wait.take_if(|limit| *limit == 0).is_some() {
            options.max_waiting = 0;
        }
        let hold = poll_fn(|cx| self.request.poll(cx, true)).await?;
        set.table().defer(hold);
        Ok((Deferred { set: WeakSet::new(&set), guard: Guard::new(set, hold), hold }, second))
    }
}

impl<'a, K: Key> Deferred<'a, K> {
    /// Completes if it has waited too long, or its keys are taken by force.
    pub async fn lost(&self) {
        self.guard.lost().await;
    }

    /// What to call, from any thread, when the second hold has been lost.
    pub fn on_loss(&self) -> impl Fn() + Send + use<K> {
        let (set, hold) = (self.set.clone(), self.hold);
        move || set.upgrade().iter().for_each(|set| set.table().check_second_grant(hold))
    }

    /// Starts the hold and its lease, unless either grant has been lost.
    pub fn confirm(self, token: u64, second: Arc<dyn SecondHold>) -> Option<Guard<'a, K>> {
        let set = self.set.upgrade()?;
        let mut table = set.table();
        let unwanted = table.attach(self.hold, second);
        table.confirm(self.hold, token);
        let is_held = table.start(self.hold, State::Held, 0) && !table.is_lost(self.hold);
        drop((table, unwanted));
        is_held.then(|| self.guard.with_token(token))
    }
}
