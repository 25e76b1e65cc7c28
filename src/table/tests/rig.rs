//! Applies each operation to the table and to the model, and compares their answers.

use std::collections::BTreeMap;
use std::task::Waker;

use super::Op;
use super::model::{Keys, Mail, Model, Record, State};
use crate::table::{
    Access, Answer, Claim, Grant, HoldId, Notice, Place, PortId, Reason, Role, Table, Terms,
    WaiterId,
};

/// Few hashes, so that different keys collide.
pub fn claim<Q>(key: Q, id: u8, shared: bool) -> Claim<Q> {
    Claim { key, hash: u32::from(id % 2), access: Access::shared_if(shared) }
}

/// A record's slot is its index in the model.
pub struct Rig {
    pub table: Table<u8>,
    pub model: Model,
    /// The table's id for each port of the model.
    pub ports: Vec<PortId>,
    /// The port that each Lock has open.
    pub open: Vec<usize>,
    pub holds: BTreeMap<usize, HoldId>,
    /// Samples nothing, as a busy table mostly does, and so takes the shortcuts.
    pub is_busy: bool,
    waiters: BTreeMap<usize, WaiterId>,
}

impl Rig {
    pub fn new(locks: impl Iterator<Item = Terms>) -> Self {
        let mut rig = Self {
            table: Table::new(),
            model: Model::default(),
            ports: Vec::new(),
            open: Vec::new(),
            holds: BTreeMap::new(),
            is_busy: false,
            waiters: BTreeMap::new(),
        };
        rig.open = locks.map(|terms| rig.open_port(terms)).collect();
        rig
    }

    fn open_port(&mut self, terms: Terms) -> usize {
        let meter = self.table.meter_named(self.ports.len().to_string().into());
        self.ports.push(self.table.open_port(meter, terms.clone()));
        self.model.ports.push(terms);
        self.ports.len() - 1
    }

    fn close_port(&mut self, port: usize) {
        let buffered = self.model.ids(|record| {
            record.port == port && (record.state == State::Waiting || record.mail.is_some())
        });
        let waiters = buffered.iter().filter_map(|id| Some((*id as u32, *self.waiters.get(id)?)));
        self.table.bell(self.ports[port]).take();
        self.table.close_port(self.ports[port], waiters);
        self.model.close(port);
    }

    /// A port's uncollected news, and whether it may take more holds.
    fn news(&self, port: usize) -> (usize, bool) {
        let state = self.table.port(self.ports[port]);
        (state.grants.len() + state.notices.len(), state.held < state.terms.max_held)
    }

    pub fn step(&mut self, op: Op) {
        if self.is_busy {
            self.table.meters.iter_mut().for_each(|meter| meter.next_sample = u64::MAX);
        }
        let mut before = Vec::new();
        for &port in &self.open {
            *self.table.bell(self.ports[port]) = Some(Waker::noop().clone());
            before.push((port, self.news(port)));
        }
        self.apply(op);
        for (port, (mail, had_room)) in before {
            if self.open.contains(&port) {
                let (new_mail, has_room) = self.news(port);
                let was_rung = self.table.bell(self.ports[port]).is_none();
                assert!(was_rung || new_mail <= mail, "mail came without a wake-up");
                assert!(was_rung || had_room || !has_room, "room came without a wake-up");
                for grant in &self.table.port(self.ports[port]).grants {
                    self.holds.insert(grant.slot as usize, grant.hold);
                }
            }
        }
        self.compare();
    }

    /// One of the records whose grant has been collected.
    fn pick(&self, pick: usize, wanted: impl Fn(&Record) -> bool) -> Option<(usize, HoldId)> {
        let mut ids = self.model.ids(|record| {
            (record.is_held() || record.state == State::Released)
                && record.mail.is_none()
                && wanted(record)
        });
        ids.reverse();
        let id = *ids.get(pick % ids.len().max(1))?;
        Some((id, self.holds[&id]))
    }

    /// Mostly a holder of the key, and otherwise a record with a wrong or stale token.
    fn named(&self, key: u8, pick: Option<usize>) -> (Option<usize>, Option<u64>) {
        let named = pick.and_then(|pick| {
            self.pick(pick / 4, |record| {
                pick % 4 == 0 || (record.is_held() && record.keys.contains_key(&key))
            })
        });
        named.map(|(id, hold)| (id, hold.token)).unzip()
    }

    fn apply(&mut self, op: Op) -> Option<()> {
        let is_running = |record: &Record| record.state == State::Held(Place::Running);
        match op {
            Op::Request { lock, claims } => self.request(self.open[lock], &claims),
            Op::Try { lock, key, shared } => self.try_request(self.open[lock], key, shared),
            Op::Collect { lock } => self.collect(self.open[lock]),
            Op::Close { lock } => {
                self.close_port(self.open[lock]);
                self.open[lock] = self.open_port(self.model.ports[self.open[lock]].clone());
            }
            Op::Release { pick } => {
                let (id, hold) = self.pick(pick, Record::is_held)?;
                assert_eq!(self.table.release(hold), self.model.release(id));
            }
            Op::ReleaseStale { pick } => {
                let (id, hold) = self.pick(pick, |record| !record.is_held())?;
                assert_eq!(self.table.release(hold), self.model.release(id));
            }
            Op::Renew { pick } => {
                let (id, hold) = self.pick(pick % 6, |_| true)?;
                assert_eq!(self.table.renew(hold), self.model.renew(id));
            }
            Op::Suspend { pick, hands_back } => {
                let (id, hold) = self.pick(pick, |record| {
                    is_running(record)
                        && self.model.ports[record.port].role == Role::Section { cancellable: true }
                })?;
                let place = if hands_back { Place::HandedBack } else { Place::BackingOff };
                self.table.suspend(hold, place);
                self.model.suspend(id, place);
            }
            Op::Detach { pick } => {
                let (id, hold) = self.pick(pick % 3, |record| {
                    !matches!(self.model.ports[record.port].role, Role::Section { .. })
                        && record.state != State::Held(Place::Detached)
                        && (record.is_held() || pick < 8)
                })?;
                self.table.detach(hold);
                self.model.detach(id);
            }
            Op::Unlock { key, token_of } => {
                let (id, token) = self.named(key, token_of);
                let matched = self.table.release_detached(&claim(&key, key, false), token);
                assert_eq!(matched, self.model.unlock(key, id));
            }
            Op::Force { key, token_of } => {
                let (id, token) = self.named(key, token_of);
                let forced = self.table.force(&claim(&key, key, false), token);
                assert_eq!(forced, self.model.force(key, id));
            }
            Op::TurnAway { pick } => {
                let waiting = self.model.ids(|record| record.state == State::Waiting);
                let id = *waiting.get(pick % waiting.len().max(1))?;
                self.table.turn_away([self.waiters[&id]], Reason::Drained);
                self.model.turn_away(id, Reason::Drained);
            }
            Op::ExtendChunk { pick } => {
                let (id, hold) = self.pick(pick, is_running)?;
                let grant = self.table.extend_chunk(hold, |_| true);
                assert_eq!(grant.map(|grant| grant.slot as usize), self.model.extend_chunk(id));
                self.holds.insert(grant?.slot as usize, grant?.hold);
            }
            Op::Advance { by } => {
                self.model.advance(by);
                self.table.advance(self.model.now);
            }
        }
        Some(())
    }

    fn request(&mut self, port: usize, claims: &[(u8, bool)]) {
        let id = self.model.records.len();
        let mut keys = Keys::new();
        for &(key, shared) in claims {
            *keys.entry(key).or_insert(true) &= shared;
        }
        let refusal = self.model.request(port, keys);
        let (port, slot, count) = (self.ports[port], id as u32, claims.len());
        let mut claims = claims.iter().map(|&(key, shared)| claim(key, key, shared));
        match self.table.request_next(port, slot, &mut claims, count) {
            Answer::Granted(hold) => self.table.defer(port, Grant { slot, hold }),
            Answer::Waiting(waiter) => drop(self.waiters.insert(id, waiter)),
            Answer::Refused(reason) => assert_eq!(Some(reason), refusal),
        }
    }

    fn try_request(&mut self, port: usize, key: u8, shared: bool) {
        let (id, keys) = (self.model.records.len(), Keys::from([(key, shared)]));
        let hold = self.table.try_request(self.ports[port], claim(key, key, shared)).ok();
        assert_eq!(hold.is_some(), self.model.may_go(id, &keys), "a try on key {key}");
        if let Some(hold) = hold {
            self.holds.insert(id, hold);
            self.model.request(port, keys);
            self.model.collect(id);
        }
    }

    fn collect(&mut self, port: usize) {
        while let Some(notice) = self.table.next_notice(self.ports[port]) {
            match notice {
                Notice::Refused(slot, reason) => {
                    assert_eq!(self.model.collect(slot as usize), Some(Mail::Refusal(reason)));
                }
                Notice::Revoked(hold, reason) => {
                    let (id, _) = self.holds.iter().find(|(_, known)| **known == hold).unwrap();
                    assert_eq!(self.model.records[*id].revoked, Some(reason));
                }
            }
        }
        if let Some((grant, lost)) = self.table.next_grant(self.ports[port]) {
            assert_eq!(self.model.collect(grant.slot as usize), Some(Mail::Grant { lost }));
        }
    }

    /// Releases every hold as it is granted, which must serve every waiter and leave nothing.
    pub fn wind_down(mut self) {
        while let Some(&id) =
            self.model.ids(|record| record.is_held() || record.mail.is_some()).first()
        {
            let Record { port, mail, .. } = self.model.records[id];
            self.step(match self.open.iter().position(|&open| open == port) {
                Some(lock) if mail.is_some() => Op::Collect { lock },
                _ => Op::Release { pick: 0 },
            });
        }
        std::mem::take(&mut self.open).into_iter().for_each(|port| self.close_port(port));
        let table = &mut self.table;
        let left = [
            table.entries.len(),
            table.holds.len(),
            table.waiters.len(),
            table.groups.len(),
            table.detached.len(),
            table.lost_unclaimed.len(),
            table.timed_ports,
            table.open_locks,
        ];
        assert_eq!(left, [0; 8]);
        assert_eq!(table.ports.len(), 1, "only the guards' port stays");
        assert_eq!(table.set_alarm(), None);
    }
}
