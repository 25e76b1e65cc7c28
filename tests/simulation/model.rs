//! What the promises allow, worked out only from what a user of the set can see.
//!
//! The model keeps every unfinished request. A request can leave the set before its owner hears of
//! it, so one that is overtaken is marked `passed`, and must never start after.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use fastrand::Rng;
use lockset::Reason;

use crate::plan::{Feed, Operator, Plan, Terms};
use crate::request::{Id, KEYS, Record, Request, State};
use crate::section::Running;
use crate::store::Store;

pub type Shared = Rc<RefCell<Model>>;

#[derive(Debug, Default, PartialEq)]
pub struct Summary {
    pub events: BTreeMap<String, u64>,
    pub digest: u64,
}

pub struct Model {
    pub random: Rng,
    pub store: Store,
    pub requests: BTreeMap<Id, Request>,
    pub sections: BTreeMap<Id, Running>,
    pub arrivals: u64,
    /// The arrivals, and the guards that have joined their queues again.
    pub received: u64,
    pub starts: u64,
    pub summary: Summary,
    /// For each key, the highest token from the set of a writer and of anyone.
    tokens: [(u64, u64); KEYS as usize],
}

impl Model {
    pub fn new(random: Rng) -> Self {
        Self {
            random,
            store: Store::default(),
            requests: BTreeMap::new(),
            sections: BTreeMap::new(),
            arrivals: 0,
            received: 0,
            starts: 0,
            summary: Summary::default(),
            tokens: Default::default(),
        }
    }

    pub fn note(&mut self, event: &str) {
        *self.summary.events.entry(event.into()).or_default() += 1;
        let mut hasher = DefaultHasher::new();
        (self.summary.digest, event, self.arrivals, self.starts).hash(&mut hasher);
        self.summary.digest = hasher.finish();
    }

    pub fn request(&mut self, id: Id) -> &mut Request {
        self.requests.get_mut(&id).unwrap_or_else(|| panic!("record {id} has already finished"))
    }

    /// Makes up the next record to reach the set.
    pub fn arrive(&mut self, plan: &Plan, position: u64) -> Record {
        let random = &mut self.random;
        let count = match plan.feed {
            Feed::Batches { keys_per_row } => keys_per_row,
            _ => [0, 1, 1, 1, 1, 1, 1, 2, 2, 3][random.usize(..10)],
        };
        // The store knows a record by the names of its keys, so it needs one.
        let count = count.max(plan.terms.is_on_store.into());
        let claim = |_| {
            // The lower of two draws, so that some keys are hot.
            let key = random.u8(..KEYS).min(random.u8(..KEYS));
            (key, !plan.is_batched() && random.u8(..5) == 0)
        };
        let record =
            Record { id: self.arrivals, claims: (0..count).map(claim).collect(), position };
        self.arrivals += 1;
        if plan.terms.is_on_store {
            self.store.expect(&record);
        }
        self.join(record.clone(), plan.terms);
        record
    }

    fn join(&mut self, record: Record, terms: Terms) {
        self.requests.insert(record.id, Request::new(record, terms, self.received));
        self.received += 1;
    }

    /// Sends a guard to the back of its queues, as happens if it cannot be told of a lost grant.
    pub fn rejoin(&mut self, id: Id) {
        self.note("guard joined again");
        let request = self.requests.remove(&id).expect("the guard is waiting");
        assert!(request.may_be_lost(), "{request:?} joined again without losing a grant");
        self.join(request.record, request.terms);
    }

    /// Checks exclusion, order and tokens for records that are seen to hold their keys together.
    /// There is a token for each, or one for them all. Returns the first of each one's chunk.
    pub fn start(&mut self, plan: &Plan, ids: &[Id], state: State, tokens: &[u64]) -> Vec<Id> {
        self.starts += 1;
        self.note("grant");
        let leads = self.leads(plan, ids);
        let is_retry = self.request(ids[0]).state == State::Stopped;
        for &id in ids {
            let request = self.request(id);
            assert!(!request.passed, "order: {request:?} started after it was overtaken");
            assert!(matches!(request.state, State::Waiting | State::Stopped), "twice: {request:?}");
            (request.state, request.saw_force) = (state, false);
            request.attempts += 1;
            self.overtake(id, ids);
        }
        if plan.terms.is_on_store {
            self.check_second_holds(plan, ids, &leads, tokens);
        } else if !is_retry {
            self.check_tokens(ids, tokens);
        }
        leads
    }

    /// Checks that the records may be together, and returns the first of each one's chunk.
    fn leads(&mut self, plan: &Plan, ids: &[Id]) -> Vec<Id> {
        let records: Vec<_> = ids.iter().map(|&id| self.request(id).record.clone()).collect();
        let mut leads = Vec::new();
        for record in &records {
            let is_kin = |other: &&Record| other.id == record.id || other.conflicts_with(record);
            let chunk: Vec<_> = records.iter().filter(is_kin).collect();
            let is_sound = if plan.is_in_batches && !plan.terms.is_on_store {
                let (before, _) =
                    chunk.split_at(chunk.iter().position(|it| it.id == record.id).unwrap());
                let is_read = |key: &u8| record.only_reads(*key);
                let is_barrier = |other: &&Record| {
                    other.claims.iter().any(|it| {
                        !other.only_reads(it.0) && record.keys().contains(&it.0) && is_read(&it.0)
                    })
                };
                Some(records.len()) <= plan.chunk
                    && before.iter().all(|earlier| earlier.id < record.id)
                    && !chunk.iter().any(is_barrier)
            } else {
                chunk.len() <= plan.chunk.unwrap_or(1)
                    && (plan.is_batched() || plan.is_in_batches || chunk.len() == records.len())
                    && chunk.is_sorted_by(|a, b| a.id < b.id && a.can_share_a_chunk(b))
            };
            assert!(is_sound, "a bad chunk: {records:?}");
            leads.push(chunk[0].id);
        }
        leads
    }

    fn check_tokens(&mut self, ids: &[Id], tokens: &[u64]) {
        let floors = self.tokens;
        for (id, &token) in ids.iter().zip(tokens.iter().cycle()) {
            let record = &self.requests[id].record;
            for key in record.distinct_keys() {
                let (writer, anyone) = floors[key as usize];
                let floor = if record.only_reads(key) { writer } else { anyone };
                assert!(token > floor, "the token {token} of {record:?} is not above {floor}");
                let (writer, anyone) = &mut self.tokens[key as usize];
                *anyone = token.max(*anyone);
                *writer = if record.only_reads(key) { *writer } else { token.max(*writer) };
            }
        }
    }

    /// Nothing starts without a second hold that is still good, and its token is the store's.
    fn check_second_holds(&mut self, plan: &Plan, ids: &[Id], leads: &[Id], tokens: &[u64]) {
        let mut expected = Vec::new();
        for (position, (&id, &lead)) in ids.iter().zip(leads).enumerate() {
            let token = self.store.token_of(lead);
            let request = self.request(id);
            let Some(token) = token else { panic!("{request:?} started without a second hold") };
            assert_eq!(*request.second.get_or_insert(token), token, "a retry changed its hold");
            let nth = leads[..position].iter().filter(|other| **other == lead).count() as u64;
            expected.push(token + if plan.operator == Operator::Pair { nth } else { 0 });
        }
        if tokens.len() < expected.len() {
            expected = expected.into_iter().max().into_iter().collect();
        }
        assert_eq!(tokens, expected, "the tokens of {ids:?} are not the store's");
    }

    fn overtake(&mut self, id: Id, together: &[Id]) {
        let (record, turn) = (self.requests[&id].record.clone(), self.requests[&id].turn);
        let mut shares = false;
        for earlier in self.requests.values_mut().filter(|other| other.turn < turn) {
            if together.contains(&earlier.record.id) {
                continue;
            }
            if !earlier.record.conflicts_with(&record) {
                shares |= earlier.state == State::Running
                    && earlier.record.claims.iter().any(|claim| record.claims.contains(claim));
                continue;
            }
            let may_be_gone = match earlier.state {
                State::Waiting | State::Stopped => true,
                State::Running => false,
                State::Held => earlier.may_be_lost(),
                State::HandedBack => earlier.may_be_forced(),
            };
            assert!(may_be_gone, "exclusion: {record:?} started beside {earlier:?}");
            earlier.passed = true;
        }
        if shares {
            self.note("readers together");
        }
    }

    /// Checks that records were handed back for a reason that is true. `None` is a failed section.
    pub fn hand_back(&mut self, plan: &Plan, ids: &[Id], reason: Option<Reason>, holds_keys: bool) {
        // The rows of one section come back together, though only one may have lost its keys.
        let has_run = self.request(ids[0]).state == State::Stopped;
        let true_of = ids.iter().filter(|id| self.is_true(&self.requests[id], reason)).count();
        let is_true = true_of == ids.len() || (has_run && true_of > 0);
        assert!(is_true, "{ids:?} came back with {reason:?}: {:?}", self.requests[&ids[0]]);

        let was_skipped = plan.skips_attempts() && reason == Some(Reason::LeaseEnded);
        let keeps_keys = (has_run || was_skipped) && reason != Some(Reason::Drained);
        for &id in ids {
            let request = self.request(id);
            assert_eq!(request.state, if has_run { State::Stopped } else { State::Waiting });
            if !request.may_be_forced() {
                assert_eq!(holds_keys, keeps_keys, "the keys of {request:?}, back with {reason:?}");
                assert!(!(keeps_keys && request.passed), "{request:?} was overtaken as it failed");
            }
            request.state = State::HandedBack;
            if !holds_keys {
                self.requests.remove(&id);
            }
        }
    }

    fn is_true(&self, request: &Request, reason: Option<Reason>) -> bool {
        let Terms { max_wait, max_waiting_per_key, refuses_when_full, .. } = request.terms;
        let has_run = request.state == State::Stopped;
        match reason {
            None => has_run,
            Some(Reason::TimedOut) => {
                !has_run && max_wait.is_some_and(|limit| request.arrived.elapsed() >= limit)
            }
            Some(Reason::BufferFull) => !has_run && refuses_when_full,
            Some(Reason::KeyFull) => !has_run && max_waiting_per_key.is_some(),
            Some(Reason::KeyTooLong) => !has_run && self.store.has_refused(request.record.id),
            Some(Reason::LeaseEnded) => request.lease_may_have_ended(),
            Some(Reason::Forced) => request.may_be_forced(),
            Some(Reason::Drained) => true,
            Some(_) => false,
        }
    }

    /// Notes which of an actor's sections were past their lease before the poll that it has had.
    pub fn mark_overdue(&mut self, actor: usize) {
        for running in self.sections.values_mut().filter(|running| running.actor == actor) {
            let request = &self.requests[&running.ids[0]];
            let is_new = request.leased_from.elapsed().is_zero();
            running.is_overdue |= !is_new && request.is_past_lease(request.leased_from);
        }
    }

    pub fn count(&self, is_meant: impl Fn(&Request) -> bool) -> u64 {
        self.requests.values().filter(|request| is_meant(request)).count() as u64
    }
}
