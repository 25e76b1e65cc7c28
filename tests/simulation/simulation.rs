//! The steps of one seed, and the checks that follow each of them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use fastrand::Rng;

use crate::actors::{Actor, Returned};
use crate::faults::Faults;
use crate::holds::Hold;
use crate::model::{Model, Shared, Summary};
use crate::outages::Progress;
use crate::plan::Plan;
use crate::request::State;
use crate::section::Ending;
use crate::set::Set;
use crate::source::Account;

const LOCKS: usize = 3;
const MAX_ACTORS: usize = 12;
const STEPS_TO_DRAIN: usize = 2_000;

pub struct Simulation {
    pub random: Rng,
    pub set: Set,
    pub model: Shared,
    pub faults: Faults,
    pub actors: BTreeMap<usize, Actor>,
    pub holds: Vec<Hold>,
    /// Each with the actor that it came from.
    pub returned: Vec<(usize, Returned)>,
    /// A Lock that has the set to itself is held up by its workers, and less by others' keys.
    is_alone: bool,
    pub progress: Progress,
    next_actor: usize,
}

impl Simulation {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            set: Set::new(random.u8(..4) == 0),
            model: Rc::new(Model::new(random.fork()).into()),
            faults: Faults::pick(&mut random),
            is_alone: random.u8(..3) == 0,
            random,
            actors: BTreeMap::new(),
            holds: Vec::new(),
            returned: Vec::new(),
            progress: Progress::new(),
            next_actor: 0,
        }
    }

    pub async fn run(mut self, steps: u64) -> Summary {
        for _ in 0..steps {
            match self.random.u8(..110) {
                0..36 => self.poll_any(true),
                36..42 => self.poll_any(false),
                42..52 => self.offer_input(),
                52..56 => self.add_actor(),
                56..68 => self.end_section(),
                68..78 => self.release(),
                78..86 => self.settle(),
                86..94 => self.answer_at_store(),
                94..98 => self.advance().await,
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
            let mut source = actor.account.source.borrow_mut();
            source.is_closed = true;
            source.wake();
        }
        for _ in 0..STEPS_TO_DRAIN {
            if self.actors.is_empty() && self.holds.is_empty() && self.returned.is_empty() {
                let (metrics, model) = (self.set.metrics(), self.model.borrow());
                assert_eq!((metrics.held, metrics.waiting, metrics.keys), (0, 0, 0));
                assert_eq!(model.store.open_asks(), 0, "a second hold was never freed");
                return assert!(model.requests.is_empty());
            }
            self.end_section();
            self.release();
            self.settle();
            self.answer_at_store();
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
        let account = |plan| Rc::new(Account::new(self.next_actor, plan, &self.model));
        let locks = self.actors.values().filter(|actor| !actor.is_guard()).count();
        let actor = if locks < if self.is_alone { 1 } else { LOCKS } {
            let account = account(Plan::lock(&mut self.random, self.set.typed().is_none()));
            match &self.set {
                Set::Typed(set) => Actor::lock(set, account),
                #[cfg(feature = "arrow")]
                Set::Arrow(set, _) => Actor::lock_batches(set, account),
            }
        } else if let Some(set) = self.set.typed()
            && !self.is_alone
            && self.actors.len() < MAX_ACTORS
        {
            Actor::guard(set, account(Plan::guard(&mut self.random)))
        } else {
            return;
        };
        self.actors.insert(self.next_actor, actor);
        self.next_actor += 1;
    }

    fn offer_input(&mut self) {
        let Some(number) = self.pick_actor(|actor| !actor.is_guard()) else {
            return self.add_actor();
        };
        let mut source = self.actors[&number].account.source.borrow_mut();
        source.available = (source.available + self.random.usize(1..5)).min(8);
        source.wake();
    }

    async fn advance(&mut self) {
        let_timers_run().await;
        // This dates the last events, as the watchdog would on a real clock.
        self.set.stable_report();
        tokio::time::advance(Duration::from_millis(self.random.u64(1..15))).await;
        let_timers_run().await;
        // Any use of the set ends what is due, so it must find that the timer has left it nothing.
        let woken = |this: &Self| this.actors.values().filter(|actor| actor.is_woken()).count();
        let by_the_timer = woken(self);
        self.set.metrics();
        assert_eq!(woken(self), by_the_timer, "a deadline needed other traffic to pass");
    }

    fn end_section(&mut self) {
        let mut model = self.model.borrow_mut();
        let Some(running) = self.random.choice(model.sections.values_mut()) else { return };
        let ending = self.faults.ending(&mut self.random);
        let can_end_so = running.can_fail || ending == Ending::Panic;
        running.ending.get_or_insert(if can_end_so { ending } else { Ending::Success });
        running.waker.take().into_iter().for_each(Waker::wake);
    }

    fn settle(&mut self) {
        let Some(index) = self.random.choice(0..self.returned.len()) else { return };
        let (number, Returned { ids, settle, .. }) = self.returned.swap_remove(index);
        self.model.borrow_mut().requests.retain(|id, _| !ids.contains(id));
        if self.faults.forgets_to_settle && self.random.u8(..10) == 0 {
            return;
        }
        let Some(actor) = self.actors.get(&number) else { return settle() };
        let position = || actor.checkpoint.as_ref()?.position();
        let before = position();
        settle();
        if position() != before {
            actor.account.note("checkpoint moved");
        }
        actor.account.source.borrow_mut().unfinished.retain(|id, _| !ids.contains(id));
    }

    fn check(&mut self) {
        for hold in &self.holds {
            if let Some(is_lost) = hold.grip.is_lost() {
                self.check_answer(&hold.ids, Some(hold.leased_by), is_lost);
            }
        }
        self.check_counters();
        self.check_verdict();
        for Actor { account, checkpoint, .. } in self.actors.values().filter(|it| !it.is_guard()) {
            account.check_offsets();
            if let Some(checkpoint) = checkpoint {
                assert_eq!(checkpoint.position(), account.source.borrow().expected_checkpoint());
            }
        }
    }

    fn check_counters(&self) {
        let (metrics, model) = (self.set.metrics(), self.model.borrow());
        let answered = metrics.granted + metrics.refused + metrics.cancelled;
        assert_eq!(metrics.received, metrics.waiting + answered);
        assert_eq!(metrics.granted, metrics.held + metrics.released);
        assert_eq!(metrics.received, model.received);
        assert!(metrics.waiting <= model.count(|it| it.state == State::Waiting && !it.is_evicted));
        assert!(metrics.held >= model.count(|it| it.state == State::Running));
        // A section that has finished can keep its keys until its output is next in line.
        let inside = self.actors.values().flat_map(|it| it.account.source.borrow().inside.clone());
        let finished = inside.filter(|id| !model.requests.contains_key(id)).count() as u64;
        let unfinished = model.count(|request| !request.is_evicted) + finished;
        assert!(metrics.held + metrics.waiting <= unfinished, "a key leaked");

        assert!(model.store.open_asks() <= metrics.held, "a second hold outlived its first");
        for request in model.requests.values().filter(|it| it.state == State::Running) {
            let has_second = request.second.is_none_or(|token| model.store.has(token));
            assert!(has_second, "the second hold of {request:?} was freed under its section");
        }
    }
}

async fn let_timers_run() {
    for _ in 0..3 {
        tokio::task::yield_now().await;
    }
}
