//! A guard's request, from its keys to its hold.

use std::borrow::Cow;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};

use super::access::SetState;
use super::sync::MutexGuard;
use super::{Key, LockSet, Reach, Shared, TableAccess};
use crate::table::{
    Claim, ClientId, Event, HashedKey, HoldId, MeterId, Reason, State, Terms, WaiterId,
};

/// For how many spins a guard that finds the mutex taken stays away. Moving the table between cores
/// costs more than using it, so the thread that has it is left to use it many times in a row.
const BACK_OFF_SPINS: usize = 1024;
/// For how many spins, and how often after each such collision, it waits for a key before it queues.
const KEY_SPINS: usize = 256;
const KEY_WAITS: u8 = 4;

pub(super) struct Request<'a, K> {
    pub set: Cow<'a, LockSet<K>>,
    /// The key of a request that has one key and no options, until it is first polled.
    plain: Option<HashedKey<K>>,
    /// Any other request. Most find their key free, and never need this.
    detailed: Option<Box<Detailed<K>>>,
}

pub(super) struct Detailed<K> {
    pub keys: Vec<HashedKey<K>>,
    pub terms: Terms,
    /// It is refused if this many guards are waiting.
    pub max_waiting: u64,
    /// The state in which its hold is used.
    pub state: State,
    pub reach: Reach,
    /// It keeps its claims for as long as it is at the table, so that it can ask again.
    claims: Vec<Claim>,
    phase: Phase,
    has_yielded: bool,
}

#[derive(Clone, Copy)]
enum Phase {
    New,
    /// At the table, as a client of its own.
    Made(ClientId, WaiterId),
    Refused(Reason),
    Done,
}

impl<K> Detailed<K> {
    fn new(keys: Vec<HashedKey<K>>, claims: Vec<Claim>) -> Box<Self> {
        let (terms, phase) = (Terms::DEFAULT, Phase::New);
        Box::new(Self {
            keys,
            terms,
            max_waiting: u64::MAX,
            state: State::Held,
            reach: Reach::Process,
            claims,
            phase,
            has_yielded: false,
        })
    }
}

impl<'a, K: Key> Request<'a, K> {
    #[inline(always)]
    pub fn one(set: &'a LockSet<K>, key: HashedKey<K>) -> Self {
        Self { set: Cow::Borrowed(set), plain: Some(key), detailed: None }
    }

    pub fn all(set: &'a LockSet<K>, keys: Vec<HashedKey<K>>) -> Self {
        Self {
            set: Cow::Borrowed(set),
            plain: None,
            detailed: Some(Detailed::new(keys, Vec::new())),
        }
    }

    fn detail(&mut self) -> Option<(&LockSet<K>, &mut Detailed<K>)> {
        if let Some(key) = self.plain.take() {
            self.detailed = Some(Detailed::new(vec![key], Vec::new()));
        }
        Some((&self.set, self.detailed.as_mut()?))
    }

    /// The request, for an option to change.
    pub fn options(&mut self) -> &mut Detailed<K> {
        let new = self.detail().filter(|(_, request)| matches!(request.phase, Phase::New));
        new.expect("the options of a request must be set before it is polled").1
    }

    /// Joins the queues, as a request that does not borrow the set.
    pub fn enqueue(mut self) -> Request<'static, K> {
        self.detail().into_iter().for_each(|(set, request)| request.join(set));
        let set = Cow::Owned(LockSet::clone(&self.set));
        Request { set, plain: None, detailed: self.detailed.take() }
    }

    /// Without `is_refusable`, a grant that was lost before this could return it is asked for again.
    #[inline(always)]
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        is_refusable: bool,
    ) -> Poll<Result<HoldId, Reason>> {
        // Forgetting the budget's guard spends one unit of it, with no second look at the task.
        let has_budget = tokio::task::coop::poll_proceed(cx).map(std::mem::forget).is_ready();
        if has_budget && let Some(key) = self.plain.take() {
            let taken = self.set.try_hold(key, |_, claim| claim);
            match taken.or_else(|claim| self.set.spin_for_key(claim)) {
                Ok(hold) => return Poll::Ready(Ok(hold)),
                Err(claim) => self.detailed = Some(Detailed::new(Vec::new(), vec![claim])),
            }
        }
        self.poll_in_detail(cx, is_refusable, has_budget)
    }

    #[inline(never)]
    fn poll_in_detail(
        &mut self,
        cx: &mut Context<'_>,
        is_refusable: bool,
        has_budget: bool,
    ) -> Poll<Result<HoldId, Reason>> {
        let (set, request) = self.detail().expect("a request was polled after it completed");
        request.join(set);
        // It takes its place in the queue before it lets other tasks run, so that order is kept. It
        // yields only once, since under a nested executor the task's budget never comes back.
        if !has_budget && !std::mem::replace(&mut request.has_yielded, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        request.poll(set, cx, is_refusable)
    }
}

impl<K: Key> Detailed<K> {
    /// Takes the request to the table, unless it has been there.
    fn join(&mut self, set: &LockSet<K>) {
        let Phase::New = self.phase else { return };
        set.check_reach(self.reach);
        self.phase = Phase::Done;
        let mut table = set.table();
        if !self.keys.is_empty() {
            table.claim_all(self.keys.drain(..), &mut self.claims);
        }
        if self.terms.is_timed() {
            table.read_clock();
        }
        let client = table.open(MeterId::GUARDS, self.terms.clone());
        self.ask(&mut table, client);
    }

    /// Makes a request with copies of its claims. A grant comes as an event, even if it is immediate.
    fn ask(&mut self, table: &mut TableAccess<'_, K>, client: ClientId) {
        self.phase = Phase::Made(client, WaiterId::NONE);
        self.claims.iter().for_each(|&claim| _ = table.copy_claim(claim));
        if table.is_free(&self.claims) {
            let hold = table.grant_now(client, &self.claims, State::Granted, 0);
            return table.send(client, Event::Granted { tag: 0, hold });
        }
        table.start_watchdog();
        let has_room = table.meters()[MeterId::GUARDS.index()].1.waiting.now < self.max_waiting;
        self.phase = match table.enqueue(client, &self.claims, 0, has_room) {
            Ok(waiting) => Phase::Made(client, waiting.waiter),
            // Only a first request can be refused, and that has no waker yet.
            Err(reason) => (self.leave(table), Phase::Refused(reason)).1,
        };
    }

    fn poll(
        &mut self,
        set: &LockSet<K>,
        cx: &mut Context<'_>,
        is_refusable: bool,
    ) -> Poll<Result<HoldId, Reason>> {
        let client = match self.phase {
            Phase::Made(client, _) => client,
            Phase::Refused(reason) => return Poll::Ready(Err(reason)),
            Phase::New | Phase::Done => panic!("a request was polled after it completed"),
        };
        let waker = cx.waker().clone();
        let mut table = set.table();
        table.stop_listening(client);
        let answer = loop {
            match table.poll_event(client) {
                Some(Event::Granted { hold, .. }) if table.start(hold, self.state, 0) => {
                    break Ok(hold);
                }
                Some(Event::Refused { reason, .. }) if is_refusable => break Err(reason),
                Some(Event::Refused { .. }) => self.ask(&mut table, client),
                Some(_) => {}
                None => {
                    table.listen(client);
                    let old_waker = table.state().guards.insert(client, waker);
                    drop((table, old_waker));
                    return Poll::Pending;
                }
            }
        };
        let old_waker = self.leave(&mut table);
        drop((table, old_waker));
        Poll::Ready(answer)
    }
}

impl<K> Detailed<K> {
    /// Returns its waker, to be dropped after the access.
    fn leave(&mut self, table: &mut TableAccess<'_, K>) -> Option<Waker> {
        let Phase::Made(client, waiter) = std::mem::replace(&mut self.phase, Phase::Done) else {
            return None;
        };
        table.withdraw(client, 0, waiter, None);
        table.close(client);
        self.claims.drain(..).for_each(|claim| table.drop_claim(claim));
        table.state().guards.remove(&client)
    }

    #[inline(never)]
    #[expect(clippy::boxed_local, reason = "the box is freed out of line too")]
    fn give_up(mut self: Box<Self>, set: &LockSet<K>) {
        if let Phase::Made(..) = self.phase {
            let waker = self.leave(&mut set.table());
            drop(waker);
        }
    }
}

impl<K: Key> LockSet<K> {
    /// Takes one key if it is free, and otherwise gives its claim to `otherwise`.
    #[inline(always)]
    pub(super) fn try_hold<E>(
        &self,
        key: HashedKey<K>,
        otherwise: impl FnOnce(&mut TableAccess<'_, K>, Claim) -> E,
    ) -> Result<HoldId, E> {
        self.check_reach(Reach::Process);
        let shared = &*self.shared;
        let mut table = shared.enter(shared.state.try_lock().unwrap_or_else(|| shared.back_off()));
        let (claim, is_free) = table.claim(key);
        let granted = match is_free {
            true => Ok(table.grant_now(ClientId::SHARED, &[claim], State::Held, 0)),
            false => Err(otherwise(&mut table, claim)),
        };
        table.unlock();
        granted
    }

    /// A holder that is running on another core is often about to leave. If this thread slept
    /// instead, the two could go on granting a busy key to each other in their sleep.
    #[cold]
    fn spin_for_key(&self, claim: Claim) -> Result<HoldId, Claim> {
        let waits = &self.shared.key_waits_left;
        while let Some(left) = waits.load(Ordering::Relaxed).checked_sub(1) {
            waits.store(left, Ordering::Relaxed);
            (0..KEY_SPINS).for_each(|_| std::hint::spin_loop());
            let mut table = self.table();
            if table.is_free(&[claim]) {
                waits.store(KEY_WAITS, Ordering::Relaxed);
                return Ok(table.grant_now(ClientId::SHARED, &[claim], State::Held, 0));
            }
        }
        Err(claim)
    }
}

impl<K> Shared<K> {
    #[cold]
    fn back_off(&self) -> MutexGuard<'_, SetState<K>> {
        self.key_waits_left.store(KEY_WAITS, Ordering::Relaxed);
        (0..BACK_OFF_SPINS).for_each(|_| std::hint::spin_loop());
        // Blocking at once would send the other thread down the mutex's slow path too.
        for _ in 0..KEY_SPINS {
            match self.state.try_lock() {
                Some(state) => return state,
                None => std::hint::spin_loop(),
            }
        }
        self.state.lock()
    }
}

impl<K> Drop for Request<'_, K> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(request) = self.detailed.take() {
            request.give_up(&self.set);
        }
    }
}
