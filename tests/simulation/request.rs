//! A record, and what the model knows of it until it has finished.

use std::collections::BTreeSet;

use lockset::Reason;
use tokio::time::Instant;

use crate::plan::Terms;

pub const KEYS: u8 = 5;

pub type Id = u64;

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

    pub fn distinct_keys(&self) -> BTreeSet<u8> {
        self.claims.iter().map(|claim| claim.0).collect()
    }

    pub fn only_reads(&self, key: u8) -> bool {
        !self.claims.contains(&(key, false))
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.claims.iter().any(|a| other.claims.iter().any(|b| a.0 == b.0 && !(a.1 && b.1)))
    }

    /// Whether both write the same key and have no other.
    pub fn can_share_a_chunk(&self, other: &Self) -> bool {
        let keys = self.distinct_keys();
        keys.len() == 1
            && keys == other.distinct_keys()
            && keys.iter().all(|&key| !self.only_reads(key) && !other.only_reads(key))
    }
}

/// What a section is given, or a Lock hands back: a record, a chunk or a batch.
pub trait Work: Clone + 'static {
    fn ids(&self) -> Vec<Id>;
}

impl Work for Record {
    fn ids(&self) -> Vec<Id> {
        vec![self.id]
    }
}

impl<T: Work> Work for Vec<T> {
    fn ids(&self) -> Vec<Id> {
        self.iter().flat_map(T::ids).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Waiting,
    /// In a section whose future is alive.
    Running,
    /// Its section failed or was cancelled, and it is backing off or on its way out.
    Stopped,
    /// In a guard, a `Locked` or a `LockedBatch`, or detached.
    Held,
    /// In an error, with its keys.
    HandedBack,
}

/// The loss of a second hold.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    pub reason: Reason,
    /// Whether the store has told the Lock.
    pub was_told: bool,
}

#[derive(Debug)]
pub struct Request {
    pub record: Record,
    pub terms: Terms,
    pub state: State,
    /// How many requests the set had received when this one joined its queues.
    pub turn: u64,
    pub arrived: Instant,
    /// Its lease started no earlier than this.
    pub leased_from: Instant,
    pub passed: bool,
    /// Whether it has to have left its queues, since its partition was revoked.
    pub is_evicted: bool,
    /// Whether one of its keys has been released by force since it arrived or last started.
    pub saw_force: bool,
    pub attempts: u32,
    /// The token of the second hold under which it started.
    pub second: Option<u64>,
    pub second_loss: Option<Loss>,
}

impl Request {
    pub fn new(record: Record, terms: Terms, turn: u64) -> Self {
        Self {
            record,
            terms,
            state: State::Waiting,
            turn,
            arrived: Instant::now(),
            leased_from: Instant::now(),
            passed: false,
            is_evicted: false,
            saw_force: false,
            attempts: 0,
            second: None,
            second_loss: None,
        }
    }

    fn has_lost_second(&self, reason: Reason) -> bool {
        self.second_loss.is_some_and(|loss| loss.reason == reason)
    }

    pub fn is_past_lease(&self, start: Instant) -> bool {
        self.terms.lease.is_some_and(|lease| start.elapsed() >= lease)
    }

    pub fn lease_may_have_ended(&self) -> bool {
        self.is_past_lease(self.leased_from) || self.has_lost_second(Reason::LeaseEnded)
    }

    pub fn may_be_forced(&self) -> bool {
        self.saw_force || self.has_lost_second(Reason::Forced)
    }

    pub fn may_be_lost(&self) -> bool {
        self.may_be_forced() || self.lease_may_have_ended()
    }
}
