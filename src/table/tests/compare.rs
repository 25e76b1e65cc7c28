//! Checks the table's whole state against a recount of the model's records.

use super::KEYS;
use super::model::{Mail, State};
use super::rig::{Rig, claim};
use crate::Metrics;
use crate::table::Notice;

impl Rig {
    pub fn compare(&mut self) {
        self.compare_keys();
        self.compare_mail();
        self.compare_counters();
        let first_deadline = self.model.records.iter().filter_map(|record| record.deadline).min();
        assert_eq!(self.table.set_alarm(), first_deadline);
    }

    fn compare_keys(&self) {
        let mut in_use = 0;
        for key in 0..KEYS {
            let (holders, queue) = (self.model.holders(key), self.model.queue(key));
            let claim = claim(&key, key, false);
            let actual: Vec<_> = self
                .table
                .holders_of(&claim)
                .map(|hold| (Some(hold.id), State::Held(hold.place), hold.shared))
                .map(|hold| (hold, hold.0.and_then(|id| self.table.revocation(id))))
                .collect();
            let expected: Vec<_> = holders
                .iter()
                .map(|id| (self.holds.get(id).copied(), &self.model.records[*id]))
                .map(|(hold, record)| ((hold, record.state, record.keys[&key]), record.revoked))
                .collect();
            assert_eq!(actual, expected, "the holders of key {key}");
            assert_eq!(self.table.depth_of(&claim) as usize, queue.len(), "the queue of key {key}");
            in_use += usize::from(holders.len() + queue.len() > 0);

            let tokens = self
                .holds
                .iter()
                .filter(|(id, _)| self.model.records[**id].keys.contains_key(&key));
            assert!(tokens.is_sorted_by(|a, b| a.1.token < b.1.token), "the tokens of key {key}");
        }
        assert_eq!(self.table.keys(), in_use);
    }

    fn compare_mail(&self) {
        for &port in &self.open {
            let state = self.table.port(self.ports[port]);
            let grants = state.grants.iter().map(|grant| {
                let lost = self.table.lost_unclaimed.get(&grant.hold.token).copied();
                (grant.slot as usize, Mail::Grant { lost })
            });
            let refusals = state.notices.iter().filter_map(|notice| match *notice {
                Notice::Refused(slot, reason) => Some((slot as usize, Mail::Refusal(reason))),
                Notice::Revoked(..) => None,
            });
            let mut actual: Vec<_> = grants.chain(refusals).collect();
            actual.sort_by_key(|(id, _)| *id);
            let records = self.model.records.iter().enumerate();
            let expected: Vec<_> = records
                .filter_map(|(id, record)| Some((id, record.mail.filter(|_| record.port == port)?)))
                .collect();
            assert_eq!(actual, expected, "the mail of port {port}");
        }
    }

    fn compare_counters(&self) {
        let set = Metrics::of_set(&self.table);
        let model = &self.model;
        assert_eq!(
            [set.late, set.unmatched, set.expired, set.forced],
            [model.late, model.unmatched, model.expired, model.forced]
        );
        self.compare_with_recount(set, None);
        for &port in &self.open {
            let state = self.table.port(self.ports[port]);
            let lock = Metrics::of_lock(&self.table.meters()[state.meter.index()]);
            assert_eq!((state.held as u64, state.waiting as u64), (lock.held, lock.waiting));
            self.compare_with_recount(lock, Some(port));
        }
    }

    fn compare_with_recount(&self, actual: Metrics, port: Option<usize>) {
        let mut recount = Metrics::default();
        for record in self.model.records.iter().filter(|r| port.is_none_or(|port| port == r.port)) {
            recount.received += 1;
            *match record.state {
                State::Waiting => &mut recount.waiting,
                State::Held(_) => &mut recount.held,
                State::Released => &mut recount.released,
                State::Refused => &mut recount.refused,
                State::Cancelled => &mut recount.cancelled,
            } += 1;
        }
        recount.granted = recount.held + recount.released;
        let counts = |m: Metrics| {
            [m.received, m.waiting, m.granted, m.held, m.released, m.refused, m.cancelled]
        };
        assert_eq!(counts(actual), counts(recount), "the counters of port {port:?}");
        assert!(actual.peak_held >= actual.held && actual.peak_waiting >= actual.waiting);
    }
}
