//! What the promises allow, worked out only from what a user of the set can see.
//!
//! The model keeps every unfinished request in arrival order. A request can leave the set before
//! its owner hears of it, so one that is overtaken is marked `passed`, and must never start after.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use lockset::Reason;
use tokio::time::Instant;

use crate::section::Running;

pub const KEYS: u8 = 5;

pub type Id = u64;
pub type Shared = Rc<RefCell<Model>>;

#[derive(Clone, Debug)]
pub struct Record {
    pub id: Id,
    /// Each key, and whether it is only read. A key can repeat.
    pub claims: Vec<(u8, bool)>,
    pub position: u64,
}

impl Record {
    pub fn keys(&self) -> Vec<u8> {
        self.claims.iter().map(|claim| claim.0).collect()
    }

    pub fn only_reads(&self, key: u8) -> bool {
        !self.claims.contains(&(key, false))
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.claims.iter().any(|a| other.claims.iter().any(|b| a.0 == b.0 && !(a.1 && b.1)))
    }
}

/// The options of a Lock or a guard.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub lease: Option<Duration>,
    pub max_wait: Option<Duration>,
    pub max_waiting_per_key: Option<usize>,
    pub refuses_when_full: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Waiting,
    /// In a section whose future is alive.
    Running,
    /// Its section failed or was cancelled, and it is backing off or on its way out.
    Stopped,
    /// In a guard or a `Locked`, or detached.
    Held,
    /// In an error, with its keys.
    HandedBack,
}

#[derive(Debug)]
pub struct Request {
    pub record: Record,
    pub terms: Terms,
    pub state: State,
    pub arrived: Instant,
    /// Its lease started no earlier than this.
    pub leased_from: Instant,
    pub passed: bool,
    /// Whether one of its keys has been released by force since it arrived.
    pub saw_force: bool,
    pub attempts: u32,
}

impl Request {
    pub fn lease_may_have_ended(&self) -> bool {
        self.terms.lease.is_some_and(|lease| self.leased_from.elapsed() >= lease)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Summary {
    pub events: BTreeMap<String, u64>,
    pub digest: u64,
}

pub struct Model {
    pub random: Rng,
    pub requests: BTreeMap<Id, Request>,
    pub sections: BTreeMap<Id, Running>,
    pub arrivals: u64,
    pub starts: u64,
    pub summary: Summary,
    /// For each key, the highest token of a writer and of anyone.
    tokens: [(u64, u64); KEYS as usize],
}

impl Model {
    pub fn new(random: Rng) -> Self {
        Self {
            random,
            requests: BTreeMap::new(),
            sections: BTreeMap::new(),
            arrivals: 0,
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
    pub fn arrive(&mut self, terms: Terms, position: u64) -> Record {
        let random = &mut self.random;
        let count = [0, 1, 1, 1, 1, 1, 1, 2, 2, 3][random.usize(..10)];
        // The lower of two draws, so that some keys are hot.
        let claim = |_| (random.u8(..KEYS).min(random.u8(..KEYS)), random.u8(..5) == 0);
        let record =
            Record { id: self.arrivals, claims: (0..count).map(claim).collect(), position };
        self.arrivals += 1;
        let request = Request {
            record: record.clone(),
            terms,
            state: State::Waiting,
            arrived: Instant::now(),
            leased_from: Instant::now(),
            passed: false,
            saw_force: false,
            attempts: 0,
        };
        self.requests.insert(record.id, request);
        record
    }

    /// Checks exclusion, order and tokens for records that are seen to hold their keys together.
    pub fn start(&mut self, ids: &[Id], state: State, token: Option<u64>) {
        self.starts += 1;
        self.note("grant");
        let lead = self.request(ids[0]).record.clone();
        let is_retry = self.request(lead.id).state == State::Stopped;
        for &id in ids {
            let request = self.request(id);
            assert!(!request.passed, "order: {request:?} started after it was overtaken");
            assert!(matches!(request.state, State::Waiting | State::Stopped), "twice: {request:?}");
            request.state = state;
            request.attempts += 1;
            let record = request.record.clone();
            self.overtake(&record, ids);
        }
        if let Some(token) = token.filter(|_| !is_retry) {
            for key in lead.keys().into_iter().collect::<std::collections::BTreeSet<_>>() {
                let (writer, anyone) = &mut self.tokens[key as usize];
                let floor = if lead.only_reads(key) { *writer } else { *anyone };
                assert!(token > floor, "the token {token} of {lead:?} is not above {floor}");
                *anyone = token.max(*anyone);
                *writer = if lead.only_reads(key) { *writer } else { token };
            }
        }
    }

    fn overtake(&mut self, record: &Record, chunk: &[Id]) {
        let mut shares = false;
        for (_, earlier) in self.requests.range_mut(..record.id) {
            if chunk.contains(&earlier.record.id) {
                continue;
            }
            if !earlier.record.conflicts_with(record) {
                shares |= earlier.state == State::Running
                    && earlier.record.claims.iter().any(|claim| record.claims.contains(claim));
                continue;
            }
            let may_be_gone = match earlier.state {
                State::Waiting | State::Stopped => true,
                State::Running => false,
                State::Held => earlier.saw_force || earlier.lease_may_have_ended(),
                State::HandedBack => earlier.saw_force,
            };
            assert!(may_be_gone, "exclusion: {record:?} started beside {earlier:?}");
            earlier.passed = true;
        }
        if shares {
            self.note("readers together");
        }
    }

    /// Checks that a record was handed back for a reason that is true. `None` is a failed section.
    pub fn hand_back(&mut self, id: Id, reason: Option<Reason>, holds_keys: bool) {
        self.note(&reason.map_or("failed for good".into(), |reason| format!("{reason:?}")));
        let request = self.request(id);
        let Terms { max_wait, max_waiting_per_key, refuses_when_full, .. } = request.terms;
        let has_run = request.state == State::Stopped;
        let is_true = match reason {
            None => has_run,
            Some(Reason::TimedOut) => {
                !has_run && max_wait.is_some_and(|limit| request.arrived.elapsed() >= limit)
            }
            Some(Reason::BufferFull) => !has_run && refuses_when_full,
            Some(Reason::KeyFull) => !has_run && max_waiting_per_key.is_some(),
            Some(Reason::LeaseEnded) => request.lease_may_have_ended(),
            Some(Reason::Forced) => request.saw_force,
            Some(Reason::Drained) => request.state != State::Running,
            Some(_) => false,
        };
        assert!(is_true, "{request:?} came back with {reason:?}");
        let keeps_keys = has_run && matches!(reason, None | Some(Reason::LeaseEnded));
        if !request.saw_force {
            assert_eq!(holds_keys, keeps_keys, "the keys of {request:?}, back with {reason:?}");
            assert!(!(keeps_keys && request.passed), "{request:?} was overtaken as it failed");
        }
        request.state = State::HandedBack;
        if !holds_keys {
            self.requests.remove(&id);
        }
    }

    pub fn count(&self, states: &[State]) -> u64 {
        self.requests.values().filter(|request| states.contains(&request.state)).count() as u64
    }
}
