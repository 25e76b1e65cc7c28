//! A table and its model side by side, with the ids that join them and the checks on notices.

use std::collections::{BTreeMap, BTreeSet};

use super::model::{Alert, Client, Model, Record};
use super::{Action, LOCKS, Op};
use crate::table::{
    Access, ClientId, Event, HashedKey, HoldId, MeterId, Notice, Sample, Table, Terms, WaiterId,
};

/// Few hashes, so that different keys collide.
pub fn hashed<Q>(key: Q, id: u8, shared: bool) -> HashedKey<Q> {
    HashedKey { key, hash: u32::from(id % 2), access: Access::shared_if(shared) }
}

/// A request's first tag is its index in the model.
pub struct Rig {
    pub table: Table<u8>,
    pub model: Model,
    /// The table's ids for each client of the model.
    pub clients: Vec<(ClientId, MeterId)>,
    /// The client that each Lock has open.
    pub open: Vec<usize>,
    pub listens: [bool; LOCKS],
    /// Every hold and waiter that there has been, so that stale ids can be tried.
    pub holds: BTreeMap<usize, HoldId>,
    pub waiters: BTreeMap<usize, WaiterId>,
    sampled_holds: BTreeSet<u64>,
    sampled_waiters: BTreeSet<WaiterId>,
}

impl Rig {
    pub fn new(locks: impl Iterator<Item = Terms>) -> Self {
        let mut rig = Self {
            table: Table::new(1, false),
            model: Model::default(),
            clients: Vec::new(),
            open: Vec::new(),
            listens: [true; LOCKS],
            holds: BTreeMap::new(),
            waiters: BTreeMap::new(),
            sampled_holds: BTreeSet::new(),
            sampled_waiters: BTreeSet::new(),
        };
        rig.open = locks.map(|terms| rig.open_client(terms)).collect();
        rig
    }

    pub fn open_client(&mut self, terms: Terms) -> usize {
        let meter = self.table.meter_named(self.clients.len().to_string().into());
        self.clients.push((self.table.open(meter, terms.clone()), meter));
        let client = Client { terms, is_open: true, overflows: 0, expired: 0, forced: 0 };
        self.model.clients.push(client);
        self.clients.len() - 1
    }

    pub fn client_id(&self, client: usize) -> ClientId {
        self.clients[client].0
    }

    pub fn record_of(&self, hold: HoldId) -> usize {
        *self.holds.iter().find(|(_, known)| **known == hold).expect("the hold was granted").0
    }

    pub fn token(&self, id: usize) -> u64 {
        self.model.records[id].given_token.unwrap_or(self.holds[&id].serial())
    }

    /// A client's uncollected events, and whether it may take more holds, by the model.
    fn news_and_room(&self, client: usize) -> (usize, bool) {
        let records = || self.model.records.iter().filter(|record| record.client == client);
        let held = records().filter(|record| record.is_held()).count();
        let max_held = self.model.clients[client].terms.max_held;
        (records().map(|record| record.news.len()).sum(), held < max_held)
    }

    pub fn step(&mut self, op: Op) {
        let mut before = Vec::new();
        for (&client, listens) in self.open.iter().zip(self.listens) {
            let (id, (news, has_room)) = (self.client_id(client), self.news_and_room(client));
            assert_eq!(self.table.listen(id), news > 0);
            if !listens {
                self.table.stop_listening(id);
            }
            before.push((client, listens, news, has_room));
        }
        let announced = self.table.next_deadline();

        self.apply(op);
        self.learn_holds();

        let (told, was_deadline_announced) = self.take_notices();
        for (client, listens, news, had_room) in before {
            if self.open.contains(&client) {
                let (new_news, has_room) = self.news_and_room(client);
                let was_told = told.contains(&self.client_id(client));
                assert!(listens || !was_told, "a client that was not listening was told");
                assert!(was_told || !listens || new_news <= news, "an event came with no notice");
                assert!(was_told || !listens || had_room || !has_room, "room came with no notice");
            }
        }
        let is_earlier = |at| announced.is_none_or(|announced| at < announced);
        let needs_notice = self.table.next_deadline().is_some_and(is_earlier);
        assert!(was_deadline_announced || !needs_notice, "a deadline came with no notice");
        self.compare();
    }

    fn learn_holds(&mut self) {
        for &client in &self.open {
            for event in self.table.uncollected(self.client_id(client)) {
                if let Event::Granted { tag, hold } = *event {
                    self.holds.insert(tag as usize, hold);
                }
            }
        }
    }

    /// Returns the clients that were told, and whether an earlier deadline was announced.
    fn take_notices(&mut self) -> (BTreeSet<ClientId>, bool) {
        let (mut told, mut alerts, mut has_deadline) = (BTreeSet::new(), Vec::new(), false);
        while let Some(notice) = self.table.poll_notice() {
            match notice {
                Notice::Client(id) => assert!(told.insert(id), "a client was told twice"),
                Notice::Cancelling(hold) => alerts.push((self.record_of(hold), Alert::Cancelling)),
                Notice::Ended(hold) => alerts.push((self.record_of(hold), Alert::Ended)),
                Notice::EarlierDeadline => has_deadline = true,
                Notice::Sample(sample) => assert!(self.pairs_up(sample), "{sample:?} has no pair"),
            }
        }
        alerts.sort();
        self.model.alerts.sort();
        assert_eq!(alerts, std::mem::take(&mut self.model.alerts), "the notices of watched holds");
        (told, has_deadline)
    }

    fn pairs_up(&mut self, sample: Sample) -> bool {
        match sample {
            Sample::Arrived { weight, .. } => weight > 0,
            Sample::Queued(waiter) => self.sampled_waiters.insert(waiter),
            Sample::Dequeued(waiter) => self.sampled_waiters.remove(&waiter),
            Sample::Granted { serial } => self.sampled_holds.insert(serial),
            Sample::Released { serial } => self.sampled_holds.remove(&serial),
        }
    }

    /// Releases every hold as it is granted, which must serve every waiter and leave nothing.
    pub fn wind_down(mut self) {
        let is_busy = |record: &Record| record.is_held() || !record.news.is_empty();
        while let Some(&id) = self.model.ids(is_busy).first() {
            let record = &self.model.records[id];
            self.step(match self.open.iter().position(|&open| open == record.client) {
                Some(lock) if !record.news.is_empty() => Op::Collect { lock },
                _ => Op::Hold { pick: 0, action: Action::Release },
            });
        }
        self.open.iter().for_each(|&client| self.table.close(self.clients[client].0));
        let table = &mut self.table;
        let left = [
            table.keys.len(),
            table.holds.len(),
            table.waiters.len(),
            table.details.len(),
            table.by_token.len(),
            self.sampled_holds.len(),
            self.sampled_waiters.len(),
        ];
        assert_eq!(left, [0; 7]);
        assert_eq!(table.client_count(), 1, "only the shared client stays");
        assert_eq!((table.next_deadline(), table.is_timed()), (None, false));
    }
}
