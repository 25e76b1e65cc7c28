//! The executor, which polls an actor only when it has been woken, and the checks on each step.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures::StreamExt;
use lockset::{LockSet, OwnedGuard, Reason};
use tokio::time::Instant;

use crate::actors::{Actor, Item, Returned};
use crate::faults::Faults;
use crate::model::{Id, Model, Shared, State, Summary};
use crate::section::{Ending, Planned};

const LOCKS: usize = 3;
const MAX_ACTORS: usize = 12;
const STEPS_TO_DRAIN: usize = 2_000;

pub enum Grip {
    Guard(OwnedGuard<u8>),
    Detached { key: u8, token: u64 },
}

pub struct Hold {
    pub id: Id,
    pub grip: Grip,
    /// Its lease started no later than this.
    pub leased_by: Instant,
}

pub struct Simulation {
    pub random: Rng,
    pub set: LockSet<u8>,
    pub model: Shared,
    pub faults: Faults,
    pub actors: BTreeMap<usize, Actor>,
    pub holds: Vec<Hold>,
    /// Each with the actor that it came from.
    pub returned: Vec<(usize, Returned)>,
    next_actor: usize,
}

impl Simulation {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            set: LockSet::new("simulated"),
            model: Rc::new(Model::new(random.fork()).into()),
            faults: Faults::pick(&mut random),
            random,
            actors: BTreeMap::new(),
            holds: Vec::new(),
            returned: Vec::new(),
            next_actor: 0,
        }
    }

    pub async fn run(mut self, steps: u64) -> Summary {
        for _ in 0..steps {
            match self.random.u8(..100) {
                0..36 => self.poll_any(true),
                36..44 => self.poll_any(false),
                44..54 => self.offer_input(),
                54..58 => self.add_actor(),
                58..70 => self.end_section(),
                70..80 => self.release(),
                80..88 => self.settle(),
                88..92 => self.advance().await,
                _ => self.inject_fault(),
            }
            self.check();
        }
        self.drain().await;
        std::mem::take(&mut self.model.borrow_mut().summary)
    }

    /// With no more faults and no more input, everything must come to an end.
    async fn drain(&mut self) {
        self.faults = Faults::default();
        for actor in self.actors.values() {
            let mut source = actor.source.borrow_mut();
            source.is_closed = true;
            source.waker.take().into_iter().for_each(Waker::wake);
        }
        for _ in 0..STEPS_TO_DRAIN {
            if self.actors.is_empty() && self.holds.is_empty() && self.returned.is_empty() {
                let metrics = self.set.metrics();
                assert_eq!((metrics.held, metrics.waiting, metrics.keys), (0, 0, 0));
                return assert!(self.model.borrow().requests.is_empty());
            }
            self.end_section();
            self.release();
            self.settle();
            if self.actors.values().any(Actor::is_woken) {
                self.poll_any(true);
            } else {
                self.advance().await;
            }
            self.check();
        }
        panic!("it did not drain: {:#?}", self.model.borrow().requests);
    }

    pub fn pick_actor(&mut self, is_fit: impl Fn(&Actor) -> bool) -> Option<usize> {
        let fit: Vec<_> = self.actors.iter().filter(|(_, actor)| is_fit(actor)).collect();
        self.random.choice(fit).map(|(number, _)| *number)
    }

    fn add_actor(&mut self) {
        let (set, model, random) = (&self.set, &self.model, &mut self.random);
        let actor = if self.actors.values().filter(|actor| !actor.is_guard).count() < LOCKS {
            Actor::lock(set, model, self.next_actor, random)
        } else if self.actors.len() < MAX_ACTORS {
            Actor::guard(set, model, random)
        } else {
            return;
        };
        self.actors.insert(self.next_actor, actor);
        self.next_actor += 1;
    }

    fn offer_input(&mut self) {
        let Some(number) = self.pick_actor(|actor| !actor.is_guard) else {
            return self.add_actor();
        };
        let mut source = self.actors[&number].source.borrow_mut();
        source.available = (source.available + self.random.usize(1..5)).min(8);
        source.waker.take().into_iter().for_each(Waker::wake);
    }

    async fn advance(&mut self) {
        let_timers_run().await;
        tokio::time::advance(Duration::from_millis(self.random.u64(1..15))).await;
        let_timers_run().await;
        // Any use of the set ends what is due, so it must find that the timer has left it nothing.
        let woken = |this: &Self| this.actors.values().filter(|actor| actor.is_woken()).count();
        let by_the_timer = woken(self);
        self.set.metrics();
        assert_eq!(woken(self), by_the_timer, "a deadline needed other traffic to pass");
    }

    /// Polls an actor that has been woken, or shows that one that has not has nothing to do.
    fn poll_any(&mut self, is_woken: bool) {
        let Some(number) = self.pick_actor(|actor| actor.is_woken() == is_woken) else { return };
        let progress = |model: &Model| (model.arrivals, model.starts, model.sections.len());
        let before = progress(&self.model.borrow());
        let actor = self.actors.get_mut(&number).unwrap();
        actor.woken.0.store(false, Ordering::SeqCst);
        let waker = Waker::from(actor.woken.clone());
        let poll = || actor.stream.poll_next_unpin(&mut Context::from_waker(&waker));
        let polled = catch_unwind(AssertUnwindSafe(poll));
        let is_idle = matches!(polled, Ok(Poll::Pending));
        let did_nothing = is_idle && progress(&self.model.borrow()) == before;
        assert!(is_woken || did_nothing, "actor {number} had work and was not woken");
        if !is_idle {
            waker.wake();
        }
        match polled {
            Ok(Poll::Pending) => {}
            Ok(Poll::Ready(Some(item))) => self.take(number, item),
            Ok(Poll::Ready(None)) => {
                let actor = self.actors.remove(&number).unwrap();
                let source = actor.source.borrow();
                assert!(source.saw_end || source.is_draining, "it ended before its input");
                assert!(source.inside.is_empty(), "records were lost: {:?}", source.inside);
                assert!(!source.has_error_inside, "an error from the input was lost");
            }
            Err(panic) => {
                let Planned(ids) = *panic.downcast().unwrap_or_else(|other| resume_unwind(other));
                self.actors[&number].source.borrow_mut().inside.retain(|id| !ids.contains(id));
                self.model.borrow_mut().note("panic");
            }
        }
    }

    fn take(&mut self, number: usize, item: Item) {
        let (actor, model) = (&self.actors[&number], &mut *self.model.borrow_mut());
        let source = &mut *actor.source.borrow_mut();
        let ids = match &item {
            Item::Granted(id, _) => std::slice::from_ref(id),
            Item::Output(ids) | Item::HandedBack(Returned { ids, .. }) => ids,
            Item::InputError(_) => &[],
        };
        if actor.limits.window.is_some() {
            assert_eq!(ids.first(), source.inside.first(), "an output is out of input order");
        }
        assert!(ids.iter().all(|id| source.inside.remove(id)), "{ids:?} came out twice");
        match item {
            Item::Granted(id, guard) => {
                if guard.is_lost() {
                    model.request(id).state = State::Held;
                } else {
                    model.start(&[id], State::Held, Some(guard.token()));
                }
                self.holds.push(Hold { id, grip: Grip::Guard(guard), leased_by: Instant::now() });
            }
            Item::Output(ids) => source.unfinished.retain(|id, _| !ids.contains(id)),
            Item::HandedBack(returned) => {
                assert!(source.is_draining || returned.reason != Some(Reason::Drained));
                for &id in &returned.ids {
                    model.hand_back(id, returned.reason, returned.holds_keys);
                }
                self.returned.push((number, returned));
            }
            Item::InputError(arrivals) => {
                model.note("input error");
                assert!(std::mem::take(&mut source.has_error_inside));
                assert_eq!(source.inside.range(..arrivals).next(), None, "an error overtook");
            }
        }
    }

    fn end_section(&mut self) {
        let mut model = self.model.borrow_mut();
        let Some(running) = self.random.choice(model.sections.values_mut()) else { return };
        let ending = self.faults.ending(&mut self.random);
        let can_end_so = running.attempt.is_some() || ending == Ending::Panic;
        running.ending.get_or_insert(if can_end_so { ending } else { Ending::Success });
        running.waker.take().into_iter().for_each(Waker::wake);
    }

    fn release(&mut self) {
        let Some(index) = self.random.choice(0..self.holds.len()) else { return };
        let hold = self.holds.swap_remove(index);
        let (id, leased_by) = (hold.id, hold.leased_by);
        let was_held = match hold.grip {
            Grip::Guard(guard) => guard.unlock(),
            Grip::Detached { key, token } => {
                self.model.borrow_mut().note("unlock by token");
                let was_held = self.set.unlock(&key, token);
                assert!(!self.set.unlock(&key, token), "a repeated unlock freed something");
                was_held
            }
        };
        self.check_loss(id, leased_by, !was_held);
        let mut model = self.model.borrow_mut();
        model.note(if was_held { "unlock" } else { "late unlock" });
        model.requests.remove(&id);
    }

    fn settle(&mut self) {
        let Some(index) = self.random.choice(0..self.returned.len()) else { return };
        let (number, Returned { ids, settle, .. }) = self.returned.swap_remove(index);
        self.model.borrow_mut().requests.retain(|id, _| !ids.contains(id));
        if self.faults.forgets_to_settle && self.random.u8(..10) == 0 {
            return;
        }
        let actor = self.actors.get(&number);
        let position = || actor?.checkpoint.as_ref()?.position();
        let before = position();
        settle();
        if position() != before {
            self.model.borrow_mut().note("checkpoint moved");
        }
        if let Some(actor) = actor {
            actor.source.borrow_mut().unfinished.retain(|id, _| !ids.contains(id));
        }
    }

    /// Checks that a hold is lost only if it may be, and is lost if it must be.
    pub fn check_loss(&self, id: Id, leased_by: Instant, is_lost: bool) {
        let model = self.model.borrow();
        let request = &model.requests[&id];
        if is_lost {
            assert!(request.saw_force || request.lease_may_have_ended(), "stolen: {request:?}");
        } else {
            let is_over = request.terms.lease.is_some_and(|lease| leased_by.elapsed() >= lease);
            assert!(!request.passed && !is_over, "{request:?} should have lost its keys");
        }
    }

    fn check(&self) {
        let (metrics, model) = (self.set.metrics(), self.model.borrow());
        let answered = metrics.granted + metrics.refused + metrics.cancelled;
        assert_eq!(metrics.received, metrics.waiting + answered);
        assert_eq!(metrics.granted, metrics.held + metrics.released);
        assert_eq!(metrics.received, model.arrivals);
        assert!(metrics.waiting <= model.count(&[State::Waiting]));
        assert!(metrics.held >= model.count(&[State::Running]));
        // A section that has finished can keep its keys until its output is next in line.
        let inside = self.actors.values().flat_map(|actor| actor.source.borrow().inside.clone());
        let finished = inside.filter(|id| !model.requests.contains_key(id)).count();
        let unfinished = (model.requests.len() + finished) as u64;
        assert!(metrics.held + metrics.waiting <= unfinished, "a key leaked");
        for hold in &self.holds {
            if let Grip::Guard(guard) = &hold.grip {
                self.check_loss(hold.id, hold.leased_by, guard.is_lost());
            }
        }
        for (number, actor) in &self.actors {
            let running = || model.sections.values().filter(|running| running.actor == *number);
            assert!(running().count() <= actor.limits.concurrency);
            assert!(running().all(|running| running.ids.len() <= actor.limits.chunk));
            if let Some(checkpoint) = &actor.checkpoint {
                assert_eq!(checkpoint.position(), actor.source.borrow().expected_checkpoint());
            }
        }
    }
}

async fn let_timers_run() {
    for _ in 0..3 {
        tokio::task::yield_now().await;
    }
}
