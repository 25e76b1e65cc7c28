//! What the table should do, written with no queues or indices: one list of records, scanned.

use std::collections::BTreeMap;

use crate::table::{Forced, Nanos, Reason, State, Terms};

/// Each key of a record, and whether it is shared.
pub type Keys = BTreeMap<u8, bool>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Waiting,
    Holding(State),
    Released,
    Refused,
    Cancelled,
}

/// What a record's client has yet to collect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum News {
    Granted,
    Refused(Reason),
    Cancel { was: State },
    Due,
}

/// What the table's owner is told of a watched hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alert {
    Cancelling,
    Ended,
}

pub struct Record {
    pub client: usize,
    pub keys: Keys,
    pub stage: Stage,
    pub tag: u32,
    /// Each with the tag that the record had at the time.
    pub news: Vec<(u32, News)>,
    /// The end of its wait, its lease or its pause.
    pub deadline: Option<Nanos>,
    /// A token that it was given in place of its serial.
    pub given_token: Option<u64>,
    pub is_watched: bool,
}

impl Record {
    pub fn state(&self) -> Option<State> {
        match self.stage {
            Stage::Holding(state) => Some(state),
            _ => None,
        }
    }

    pub fn is_held(&self) -> bool {
        self.state().is_some()
    }

    pub fn is_cancelling(&self) -> bool {
        matches!(self.state(), Some(State::Cancelling(_)))
    }

    pub fn has_uncollected_grant(&self) -> bool {
        self.news.iter().any(|(_, news)| *news == News::Granted)
    }

    fn writes_only(&self, key: u8) -> bool {
        self.keys == Keys::from([(key, false)])
    }
}

pub struct Client {
    pub terms: Terms,
    pub is_open: bool,
    pub overflows: u64,
    pub expired: u64,
    pub forced: u64,
}

#[derive(Default)]
pub struct Model {
    pub clients: Vec<Client>,
    /// In order of arrival.
    pub records: Vec<Record>,
    pub alerts: Vec<(usize, Alert)>,
    pub now: Nanos,
    pub late: u64,
    pub unmatched: u64,
}

impl Model {
    pub fn ids(&self, wanted: impl Fn(&Record) -> bool) -> Vec<usize> {
        (0..self.records.len()).filter(|&id| wanted(&self.records[id])).collect()
    }

    pub fn holders(&self, key: u8) -> Vec<usize> {
        self.ids(|record| record.is_held() && record.keys.contains_key(&key))
    }

    pub fn queue(&self, key: u8) -> Vec<usize> {
        self.ids(|record| record.stage == Stage::Waiting && record.keys.contains_key(&key))
    }

    /// The rule of the whole table: only readers pass each other, or hold together.
    pub fn may_go(&self, id: usize, keys: &Keys) -> bool {
        keys.iter().all(|(key, &shared)| {
            let both_read = |other: usize| shared && self.records[other].keys[key];
            self.queue(*key).into_iter().all(|other| other >= id || both_read(other))
                && self.holders(*key).into_iter().all(both_read)
        })
    }

    pub fn terms(&self, id: usize) -> &Terms {
        &self.clients[self.records[id].client].terms
    }

    fn tell(&mut self, id: usize, news: News) {
        let record = &mut self.records[id];
        if self.clients[record.client].is_open {
            record.news.push((record.tag, news));
        }
    }

    fn alert(&mut self, id: usize, alert: Alert) {
        self.alerts.extend(self.records[id].is_watched.then_some((id, alert)));
    }

    /// Puts a hold in a state, and starts the clock that belongs to that state.
    pub fn enter(&mut self, id: usize, state: State) {
        let terms = self.terms(id);
        let limit = match state {
            State::Granted => terms.lease.filter(|_| terms.lease_starts_at_grant),
            State::Held | State::Running => terms.lease,
            State::Deferred => terms.max_wait,
            _ => None,
        };
        let record = &mut self.records[id];
        (record.stage, record.deadline) = (Stage::Holding(state), limit.map(|it| self.now + it));
    }

    /// Ends a request. A grant never lets an earlier record go, so one pass in order is enough.
    pub fn end(&mut self, id: usize, stage: Stage) {
        (self.records[id].stage, self.records[id].deadline) = (stage, None);
        self.alert(id, Alert::Ended);
        for id in self.ids(|record| record.stage == Stage::Waiting) {
            if self.may_go(id, &self.records[id].keys) {
                self.enter(id, State::Granted);
                self.tell(id, News::Granted);
            }
        }
    }

    /// Adds a record that waits, with its index as its tag.
    pub fn arrive(&mut self, client: usize, keys: Keys) {
        self.records.push(Record {
            client,
            keys,
            stage: Stage::Waiting,
            tag: self.records.len() as u32,
            news: Vec::new(),
            deadline: self.clients[client].terms.max_wait.map(|wait| self.now + wait),
            given_token: None,
            is_watched: false,
        });
    }

    /// Returns the depth that the record finds, or why it is refused.
    pub fn enqueue(&mut self, client: usize, keys: Keys, has_room: bool) -> Result<u32, Reason> {
        let depth = keys.keys().map(|&key| self.queue(key).len()).max().unwrap_or(0);
        self.arrive(client, keys);
        let reason = match &mut self.clients[client] {
            client if depth >= client.terms.max_waiting_per_key => Reason::KeyFull,
            _ if has_room => return Ok(depth as u32),
            client => {
                client.overflows += 1;
                Reason::BufferFull
            }
        };
        self.end(self.records.len() - 1, Stage::Refused);
        Err(reason)
    }

    pub fn start(&mut self, id: usize, state: State, tag: u32) -> bool {
        let can_start = self.records[id].is_held() && !self.records[id].is_cancelling();
        if can_start {
            self.records[id].tag = tag;
            match state {
                State::Running => self.enter(id, state),
                // The lease of a plain holder has run since its grant.
                _ => self.records[id].stage = Stage::Holding(state),
            }
        }
        can_start
    }

    pub fn pause(&mut self, id: usize, tag: u32, delay: Option<Nanos>) {
        let record = &mut self.records[id];
        if record.state().is_some_and(|state| state != State::Cancelling(Reason::Forced)) {
            (record.stage, record.tag) = (Stage::Holding(State::Paused), tag);
            record.deadline = delay.map(|delay| self.now + delay);
        }
    }

    pub fn park(&mut self, id: usize) -> bool {
        match self.records[id].state() {
            None => {}
            Some(State::Cancelling(Reason::Forced)) => self.end(id, Stage::Released),
            Some(_) => self.enter(id, State::Parked),
        }
        self.records[id].is_held()
    }

    pub fn detach(&mut self, id: usize) {
        match &mut self.records[id] {
            record if !record.is_held() => {}
            record if record.keys.is_empty() => self.end(id, Stage::Released),
            record => record.stage = Stage::Holding(State::Detached),
        }
    }

    pub fn renew(&mut self, id: usize) -> bool {
        let in_use =
            self.records[id].state().filter(|it| matches!(it, State::Held | State::Running));
        in_use.into_iter().for_each(|state| self.enter(id, state));
        self.late += u64::from(in_use.is_none());
        in_use.is_some()
    }

    pub fn release(&mut self, id: usize) -> bool {
        let is_held = self.records[id].is_held();
        if is_held {
            self.end(id, Stage::Released);
        }
        self.late += u64::from(!is_held);
        is_held
    }

    pub fn cancel(&mut self, id: usize) {
        if self.records[id].is_held() {
            self.end(id, Stage::Cancelled);
        }
    }

    /// Frees the first of these records that is detached.
    pub fn unlock(&mut self, ids: impl IntoIterator<Item = usize>) -> bool {
        let found = ids.into_iter().find(|&id| self.records[id].state() == Some(State::Detached));
        found.into_iter().for_each(|id| self.end(id, Stage::Released));
        self.unmatched += u64::from(found.is_none());
        found.is_some()
    }

    /// The holder that an unlock by this key alone can mean.
    pub fn plain_holder(&self, key: u8) -> Option<usize> {
        self.holders(key).first().copied().filter(|&id| {
            let record = &self.records[id];
            record.writes_only(key)
                && self.terms(id).lease.is_none()
                && record.given_token.is_none()
        })
    }

    pub fn close(&mut self, client: usize) {
        self.clients[client].is_open = false;
        for id in self.ids(|record| record.client == client) {
            if self.records[id].has_uncollected_grant() {
                self.cancel(id);
            }
            self.records[id].news.clear();
        }
    }

    pub fn extend_chunk(&mut self, id: usize) -> Option<usize> {
        let lead = &self.records[id];
        let (state, tag, (&key, _)) = (lead.state()?, lead.tag, lead.keys.first_key_value()?);
        let next = *self.queue(key).first()?;
        let joins = |record: &Record| record.client == lead.client && record.writes_only(key);
        (joins(lead) && joins(&self.records[next])).then(|| {
            self.enter(next, state);
            self.records[next].tag = tag;
            next
        })
    }

    fn revoke(&mut self, id: usize, reason: Reason) -> Forced {
        let state = self.records[id].state().expect("only a holder is revoked");
        let client = &mut self.clients[self.records[id].client];
        match state {
            State::Granted | State::Running if !client.terms.is_revocable => {
                return Forced::NotCancellable;
            }
            State::Cancelling(Reason::Forced) => return Forced::Cancelling,
            State::Deferred => {}
            _ if reason == Reason::Forced => client.forced += 1,
            _ => client.expired += 1,
        }
        match state {
            State::Granted | State::Deferred => self.tell(id, News::Refused(reason)),
            State::Running | State::Paused => self.tell(id, News::Cancel { was: state }),
            _ => {}
        }
        match state {
            State::Running | State::Paused | State::Cancelling(_) => {
                self.enter(id, State::Cancelling(reason));
                self.alert(id, Alert::Cancelling);
                return Forced::Cancelling;
            }
            State::Deferred => self.end(id, Stage::Refused),
            _ => self.end(id, Stage::Released),
        }
        Forced::Released
    }

    /// `named` are the records that have the token, if the release carries one.
    pub fn force(&mut self, key: u8, named: Option<&[usize]>) -> Forced {
        let is_named = |id: &usize| named.is_none_or(|named| named.contains(id));
        let holders = self.holders(key);
        let names_chunk = holders.iter().any(|id| is_named(id) && !self.records[*id].keys[&key]);
        let holders = holders.into_iter().filter(|id| names_chunk || is_named(id));
        holders.map(|id| self.revoke(id, Reason::Forced)).max().unwrap_or(Forced::NotHeld)
    }

    /// Deadlines pass earliest first, and a hold's before a wait that ends with it.
    pub fn advance(&mut self, by: Nanos) {
        self.now += by;
        while let Some(id) = self
            .ids(|record| record.deadline.is_some_and(|at| at <= self.now))
            .into_iter()
            .min_by_key(|&id| (self.records[id].deadline, !self.records[id].is_held()))
        {
            self.records[id].deadline = None;
            match self.records[id].state() {
                Some(State::Paused) => self.tell(id, News::Due),
                Some(State::Deferred) => _ = self.revoke(id, Reason::TimedOut),
                Some(_) => _ = self.revoke(id, Reason::LeaseEnded),
                None => {
                    self.tell(id, News::Refused(Reason::TimedOut));
                    self.end(id, Stage::Refused);
                }
            }
        }
    }
}
