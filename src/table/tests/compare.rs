//! Checks the table's whole state against a recount of the model's records.

use super::KEYS;
use super::model::{Client, News, Stage};
use super::rig::{Rig, hashed};
use crate::table::{Access, Counters, Event, State};

impl Rig {
    pub fn compare(&mut self) {
        self.compare_keys();
        self.compare_holds();
        self.compare_counters();
        for &client in &self.open {
            let events = self.table.uncollected(self.client_id(client));
            self.compare_events(client, events.to_vec());
        }
        let first_deadline = self.model.records.iter().filter_map(|record| record.deadline).min();
        assert_eq!(self.table.next_deadline(), first_deadline);
    }

    fn compare_keys(&self) {
        let mut in_use = 0;
        for key in 0..KEYS {
            let (holders, queue) = (self.model.holders(key), self.model.queue(key));
            let (views, depth) = self.table.look_up(&hashed(&key, key, false));
            let actual: Vec<_> =
                views.iter().map(|it| (it.id, it.token, Some(it.state), it.access)).collect();
            let view = |&id: &usize| {
                let record = &self.model.records[id];
                let access = Access::shared_if(record.keys[&key]);
                (self.holds[&id], self.token(id), record.state(), access)
            };
            let mut expected: Vec<_> = holders.iter().map(view).collect();
            expected.sort_by_key(|view| view.0);
            assert_eq!(actual, expected, "the holders of key {key}");
            assert_eq!(depth as usize, queue.len(), "the queue of key {key}");
            in_use += usize::from(holders.len() + queue.len() > 0);

            let has_key = |(id, _): &(&usize, _)| self.model.records[**id].keys.contains_key(&key);
            let granted = self.holds.iter().filter(has_key);
            // The highest serial of a writer so far, and of anyone.
            let (mut writer, mut anyone) = (0, 0);
            for (&id, hold) in granted {
                let is_reader = self.model.records[id].keys[&key];
                assert!(hold.serial() > if is_reader { writer } else { anyone }, "key {key}");
                anyone = anyone.max(hold.serial());
                writer = if is_reader { writer } else { anyone };
            }
        }
        assert_eq!(self.table.key_count(), in_use);
    }

    fn compare_holds(&self) {
        for (&id, &hold) in &self.holds {
            let record = &self.model.records[id];
            assert_eq!(self.table.hold_state(hold), record.state(), "the state of record {id}");
            let is_leased = !matches!(record.state(), Some(State::Paused | State::Deferred));
            let left = record.deadline.filter(|_| is_leased).map(|at| at - self.model.now);
            assert_eq!(self.table.lease_left(hold), left, "the lease of record {id}");
        }
    }

    /// Only the events of one record have a fixed order.
    pub fn compare_events(&self, client: usize, mut actual: Vec<Event>) {
        actual.sort_by_key(|event| match *event {
            Event::Granted { tag, .. } | Event::Refused { tag, .. } => tag as usize,
            Event::RunDue { .. } => unreachable!("the model makes no runs"),
            Event::Cancel { hold, .. } | Event::Due { hold, .. } | Event::Overdue { hold, .. } => {
                self.record_of(hold)
            }
        });
        let mut expected = Vec::new();
        for id in self.model.ids(|record| record.client == client) {
            let hold = || *self.holds.get(&id).expect("the table has granted it too");
            expected.extend(self.model.records[id].news.iter().map(|&(tag, news)| match news {
                News::Granted => Event::Granted { tag, hold: hold() },
                News::Refused(reason) => Event::Refused { tag, reason },
                News::Cancel { was } => Event::Cancel { tag, hold: hold(), was },
                News::Due => Event::Due { tag, hold: hold() },
            }));
        }
        assert_eq!(actual, expected, "the events of client {client}");
    }

    fn compare_counters(&self) {
        let total = self.table.counters();
        assert_eq!((total.late, total.unmatched), (self.model.late, self.model.unmatched));
        self.compare_with_recount(total, None);
        for (client, &(id, meter)) in self.clients.iter().enumerate() {
            let counters = &self.table.meters()[meter.index()].1;
            self.compare_with_recount(counters, Some(client));
            if self.open.contains(&client) {
                let levels = (counters.held.now as usize, counters.waiting.now as usize);
                assert_eq!(self.table.held_and_waiting(id), levels);
            }
        }
    }

    fn compare_with_recount(&self, actual: &Counters, client: Option<usize>) {
        let is_meant = |other: usize| client.is_none_or(|client| client == other);
        let mut recount = Counters::default();
        for record in self.model.records.iter().filter(|record| is_meant(record.client)) {
            recount.received += 1;
            match record.stage {
                Stage::Waiting => recount.waiting.now += 1,
                Stage::Holding(_) => recount.held.now += 1,
                Stage::Refused => recount.refused += 1,
                Stage::Cancelled => recount.cancelled += 1,
                Stage::Released => {}
            }
        }
        let clients = self.model.clients.iter().enumerate().filter(|(id, _)| is_meant(*id));
        for (_, Client { overflows, expired, forced, .. }) in clients {
            recount.overflows += overflows;
            recount.expired += expired;
            recount.forced += forced;
        }
        let counts = |it: &Counters| {
            let requests = [it.received, it.waiting.now, it.held.now, it.refused, it.cancelled];
            (requests, [it.overflows, it.expired, it.forced])
        };
        assert_eq!(counts(actual), counts(&recount), "the counters of client {client:?}");
        assert!(actual.held.peak >= actual.held.now && actual.waiting.peak >= actual.waiting.now);
    }
}
