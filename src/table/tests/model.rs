//! What the table should do, written with no queues or indices: one list of records, scanned.

use std::collections::BTreeMap;

use crate::table::{Forced, Nanos, Place, Reason, Role, Terms};

/// Each key of a record, and whether it is shared.
pub type Keys = BTreeMap<u8, bool>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Waiting,
    Held(Place),
    Released,
    Refused,
    Cancelled,
}

/// What a record's port has yet to collect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mail {
    Grant { lost: Option<Reason> },
    Refusal(Reason),
}

pub struct Record {
    pub port: usize,
    pub keys: Keys,
    pub state: State,
    pub mail: Option<Mail>,
    /// The end of its wait, or of its lease.
    pub deadline: Option<Nanos>,
    pub revoked: Option<Reason>,
}

impl Record {
    pub fn is_held(&self) -> bool {
        matches!(self.state, State::Held(_))
    }
}

#[derive(Default)]
pub struct Model {
    pub ports: Vec<Terms>,
    /// In order of arrival.
    pub records: Vec<Record>,
    pub now: Nanos,
    pub late: u64,
    pub unmatched: u64,
    pub expired: u64,
    pub forced: u64,
}

impl Model {
    pub fn ids(&self, wanted: impl Fn(&Record) -> bool) -> Vec<usize> {
        (0..self.records.len()).filter(|&id| wanted(&self.records[id])).collect()
    }

    pub fn holders(&self, key: u8) -> Vec<usize> {
        self.ids(|record| record.is_held() && record.keys.contains_key(&key))
    }

    pub fn queue(&self, key: u8) -> Vec<usize> {
        self.ids(|record| record.state == State::Waiting && record.keys.contains_key(&key))
    }

    /// The rule of the whole table: nobody earlier is waiting, and only readers hold together.
    pub fn may_go(&self, id: usize, keys: &Keys) -> bool {
        keys.iter().all(|(key, &shared)| {
            self.queue(*key).iter().all(|&other| other >= id)
                && self.holders(*key).iter().all(|&other| shared && self.records[other].keys[key])
        })
    }

    fn terms(&self, id: usize) -> &Terms {
        &self.ports[self.records[id].port]
    }

    fn start_lease(&mut self, id: usize) {
        self.records[id].deadline = self.terms(id).lease.map(|lease| self.now + lease);
    }

    fn grant(&mut self, id: usize) {
        let record = &mut self.records[id];
        (record.state, record.deadline) = (State::Held(Place::Granted), None);
        record.mail = Some(Mail::Grant { lost: None });
        if !matches!(self.terms(id).role, Role::Section { .. }) {
            self.start_lease(id);
        }
    }

    /// A grant never lets an earlier record go, so one pass in order is enough.
    fn grant_all(&mut self) {
        for id in self.ids(|record| record.state == State::Waiting) {
            if self.may_go(id, &self.records[id].keys) {
                self.grant(id);
            }
        }
    }

    fn end(&mut self, id: usize, state: State) {
        let record = &mut self.records[id];
        (record.state, record.deadline, record.revoked) = (state, None, None);
    }

    fn free(&mut self, id: usize) {
        self.end(id, State::Released);
        self.grant_all();
    }

    /// Returns the reason if the record is refused.
    pub fn request(&mut self, port: usize, keys: Keys) -> Option<Reason> {
        let terms = &self.ports[port];
        let buffered = self.ids(|record| record.port == port && record.state == State::Waiting);
        let refusal = if self.may_go(self.records.len(), &keys) {
            None
        } else if keys.keys().any(|&key| self.queue(key).len() >= terms.max_waiting_per_key) {
            Some(Reason::KeyFull)
        } else {
            (terms.refuse_when_full && buffered.len() >= terms.max_waiting)
                .then_some(Reason::BufferFull)
        };
        let (state, deadline) = match refusal {
            None => (State::Waiting, terms.max_wait.map(|wait| self.now + wait)),
            Some(_) => (State::Refused, None),
        };
        self.records.push(Record { port, keys, state, mail: None, deadline, revoked: None });
        self.grant_all();
        refusal
    }

    pub fn collect(&mut self, id: usize) -> Option<Mail> {
        if self.records[id].is_held() {
            self.records[id].state = State::Held(match self.terms(id).role {
                Role::Guard => Place::Guard,
                Role::Pair => Place::Downstream,
                Role::Section { .. } => {
                    self.start_lease(id);
                    Place::Running
                }
            });
        }
        self.records[id].mail.take()
    }

    pub fn release(&mut self, id: usize) -> bool {
        let is_held = self.records[id].is_held();
        if is_held {
            self.free(id);
        }
        self.late += u64::from(!is_held);
        is_held
    }

    pub fn renew(&mut self, id: usize) -> bool {
        let record = &self.records[id];
        let has_stopped =
            matches!(record.state, State::Held(Place::BackingOff | Place::HandedBack));
        let is_kept = record.is_held() && record.revoked.is_none() && !has_stopped;
        if is_kept {
            self.start_lease(id);
        }
        self.late += u64::from(!is_kept);
        is_kept
    }

    pub fn suspend(&mut self, id: usize, place: Place) {
        let record = &mut self.records[id];
        (record.state, record.deadline) = (State::Held(place), None);
        record.revoked.take_if(|reason| *reason != Reason::Forced);
        if record.revoked.is_some() && place == Place::HandedBack {
            self.free(id);
        }
    }

    pub fn detach(&mut self, id: usize) {
        match &mut self.records[id] {
            record if !record.is_held() => {}
            record if record.keys.is_empty() => self.free(id),
            record => record.state = State::Held(Place::Detached),
        }
    }

    /// `named` is the record whose token the unlock carries.
    pub fn unlock(&mut self, key: u8, named: Option<usize>) -> bool {
        let found = self.holders(key).into_iter().find(|&id| {
            let record = &self.records[id];
            let is_plain =
                record.keys == Keys::from([(key, false)]) && self.terms(id).lease.is_none();
            record.state == State::Held(Place::Detached)
                && named.map_or(is_plain, |named| named == id)
        });
        found.into_iter().for_each(|id| self.free(id));
        self.unmatched += u64::from(found.is_none());
        found.is_some()
    }

    pub fn turn_away(&mut self, id: usize, reason: Reason) {
        self.end(id, State::Refused);
        self.records[id].mail = Some(Mail::Refusal(reason));
        self.grant_all();
    }

    pub fn close(&mut self, port: usize) {
        for id in self.ids(|record| record.port == port) {
            let was_unclaimed = matches!(self.records[id].mail.take(), Some(Mail::Grant { .. }));
            if was_unclaimed || self.records[id].state == State::Waiting {
                self.end(id, State::Cancelled);
            }
        }
        self.grant_all();
    }

    pub fn extend_chunk(&mut self, id: usize) -> Option<usize> {
        let lead = &self.records[id];
        let (&key, _) = lead.keys.first_key_value()?;
        let next = *self.queue(key).first()?;
        let joins =
            |record: &Record| record.port == lead.port && record.keys == Keys::from([(key, false)]);
        (joins(lead) && joins(&self.records[next])).then(|| {
            self.grant(next);
            self.collect(next);
            next
        })
    }

    fn revoke(&mut self, id: usize, reason: Reason) -> Forced {
        let State::Held(place) = self.records[id].state else { unreachable!("only holders") };
        if self.terms(id).role == (Role::Section { cancellable: false }) {
            return Forced::NotCancellable;
        }
        let record = &mut self.records[id];
        if record.revoked != Some(Reason::Forced) {
            record.revoked = Some(reason);
            *(if reason == Reason::Forced { &mut self.forced } else { &mut self.expired }) += 1;
        }
        match place {
            Place::Running | Place::BackingOff => return Forced::Cancelling,
            Place::Granted => record.mail = Some(Mail::Grant { lost: Some(reason) }),
            _ => {}
        }
        self.free(id);
        Forced::Released
    }

    pub fn force(&mut self, key: u8, named: Option<usize>) -> Forced {
        let holders = self.holders(key);
        let names_chunk =
            holders.iter().any(|&id| named == Some(id) && !self.records[id].keys[&key]);
        let holders =
            holders.into_iter().filter(|&id| names_chunk || named.is_none_or(|n| n == id));
        holders.map(|id| self.revoke(id, Reason::Forced)).max().unwrap_or(Forced::NotHeld)
    }

    /// Deadlines pass earliest first, and a lease before a wait that ends with it.
    pub fn advance(&mut self, by: Nanos) {
        self.now += by;
        while let Some(id) = self
            .ids(|record| record.deadline.is_some_and(|at| at <= self.now))
            .into_iter()
            .min_by_key(|&id| (self.records[id].deadline, !self.records[id].is_held()))
        {
            self.records[id].deadline = None;
            if self.records[id].is_held() {
                self.revoke(id, Reason::LeaseEnded);
            } else {
                self.turn_away(id, Reason::TimedOut);
            }
        }
    }
}
