//! Asks the table for the keys of the records that have been read, and files its answers.

use super::exchange::Exchange;
use crate::set::{STEPS_BETWEEN_BREAKS, TableAccess};
use crate::stream::buffer::{Buffer, Placement, Slot};
use crate::stream::scheduler::{Grant, Lane};
use crate::table::{Claim, HashedKey, State, Table};

/// How the requests of one round are treated.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    /// Whether a record that is granted goes straight into a job, if there is a worker for it.
    pub starts_at_once: bool,
    /// A record that would have to wait is refused if this many are waiting already.
    pub room: usize,
    /// Whether the Lock has a backlog, which may take a record.
    pub may_spill: bool,
}

impl Rules {
    /// Only [`admit`](Exchange::admit) looks for keys that are held back.
    #[inline(always)]
    fn at<K>(self, table: &mut TableAccess<'_, K>) -> Self {
        Self { starts_at_once: self.starts_at_once && !table.is_any_key_held_back(), ..self }
    }
}

impl<K: Eq> Exchange<K> {
    /// Returns how many of the arrivals were granted.
    #[inline(always)]
    pub(super) fn request_arrivals<B: Buffer<Key = K>>(
        &mut self,
        table: &mut TableAccess<'_, K>,
        buffer: &mut B,
        rules: Rules,
    ) -> usize {
        let batch_start = self.jobs.slots.len();
        // The pair brings one record in each round, which is not worth setting up the loops for.
        let granted = if let [(slot, 1)] = self.arrivals.records[..]
            && let Some(key) = self.arrivals.keys.pop()
        {
            let rules = rules.at(table);
            let is_granted = self.request_one(table, buffer, slot, key, rules);
            self.admit_new(table);
            is_granted.into()
        } else {
            self.request_in_stretches(table, buffer, rules)
        };
        self.arrivals.records.clear();
        if B::IS_BATCHED && self.jobs.slots.len() > batch_start {
            self.jobs.close(self.scheduler.take_turn(Lane::New));
        }
        granted
    }

    #[inline(never)]
    fn request_in_stretches<B: Buffer<Key = K>>(
        &mut self,
        table: &mut TableAccess<'_, K>,
        buffer: &mut B,
        rules: Rules,
    ) -> usize {
        let mut arrivals = std::mem::take(&mut self.arrivals);
        let (mut keys, mut granted) = (arrivals.keys.drain(..), 0);
        let mut start = 0;
        for records in arrivals.records.chunks(STEPS_BETWEEN_BREAKS) {
            if start > 0 {
                table.take_break();
            }
            let rules = rules.at(table);
            granted += self.request_each(table, buffer, records, &mut keys, start, rules);
            self.admit_new(table);
            start = records[records.len() - 1].1;
        }
        drop(keys);
        self.arrivals = arrivals;
        granted
    }

    /// Each record is a slot and the end of its keys, which begin at `start`.
    #[inline(never)]
    fn request_each<B: Buffer<Key = K>>(
        &mut self,
        table: &mut Table<K>,
        buffer: &mut B,
        records: &[(Slot, u32)],
        keys: &mut impl Iterator<Item = HashedKey<K>>,
        mut start: u32,
        rules: Rules,
    ) -> usize {
        let mut granted = 0;
        for &(slot, end) in records {
            let count = (end - std::mem::replace(&mut start, end)) as usize;
            let is_granted = if count == 1
                && let Some(key) = keys.next()
            {
                self.request_one(table, buffer, slot, key, rules)
            } else {
                let mut claims = std::mem::take(&mut self.claims);
                let is_free = table.claim_all(keys.take(count), &mut claims);
                let is_granted = self.request(table, buffer, slot, &claims, is_free, rules);
                self.claims = claims;
                is_granted
            };
            granted += usize::from(is_granted);
        }
        granted
    }

    /// One key is by far the usual case, and is compiled without the loops for several.
    #[inline(always)]
    fn request_one<B: Buffer<Key = K>>(
        &mut self,
        table: &mut Table<K>,
        buffer: &mut B,
        slot: Slot,
        key: HashedKey<K>,
        rules: Rules,
    ) -> bool {
        let (claim, is_free) = table.claim(key);
        self.request(table, buffer, slot, &[claim], is_free, rules)
    }

    /// Says whether the record was granted.
    #[inline(always)]
    fn request<B: Buffer<Key = K>>(
        &mut self,
        table: &mut Table<K>,
        buffer: &mut B,
        mut slot: Slot,
        claims: &[Claim],
        mut is_free: bool,
        Rules { starts_at_once, room, may_spill }: Rules,
    ) -> bool {
        if may_spill
            && let Some(spilling) = &mut self.spill
            && (!is_free || spilling.status.sees_every_request)
        {
            slot = buffer.keep(slot);
            match spilling.spill.place(table, slot, claims, spilling.capacity) {
                Placement::Memory => is_free = table.is_free(claims),
                Placement::Disk => {
                    spilling.status.has_records = true;
                    return false;
                }
            }
        }
        if !is_free {
            let slot = buffer.keep(slot);
            let has_room = room == usize::MAX || table.held_and_waiting(self.client).1 < room;
            match table.enqueue(self.client, claims, slot, has_room) {
                Ok(waiting) => buffer.note_waiting(slot, waiting),
                Err(reason) => self.refused.push_back((slot, reason)),
            }
        } else if starts_at_once && (B::IS_BATCHED || self.scheduler.workers.free() > 0) {
            let worker = self.scheduler.workers.next_id();
            let hold = table.grant_now(self.client, claims, self.jobs.state, worker);
            self.jobs.add(Grant { slot, hold });
            if !B::IS_BATCHED {
                self.jobs.close(self.scheduler.take_turn(Lane::New));
            }
        } else {
            let slot = buffer.keep(slot);
            let hold = table.grant_now(self.client, claims, State::Granted, slot);
            self.new_grants.push(Grant { slot, hold });
        }
        is_free
    }

    #[inline(always)]
    fn admit_new(&mut self, table: &mut TableAccess<'_, K>) {
        for index in 0..self.new_grants.len() {
            self.admit(table, Lane::New, self.new_grants[index]);
        }
        self.new_grants.clear();
    }

    /// Sends a grant to its lane, by way of its second grant if it needs one, unless one of its keys
    /// is held back.
    #[inline(always)]
    pub(super) fn admit(&mut self, table: &mut TableAccess<'_, K>, lane: Lane, grant: Grant) {
        if let Some(reason) = table.check_held_back(grant.hold) {
            table.release(grant.hold);
            return self.refused.push_back((grant.slot, reason));
        }
        match &mut self.second {
            None => self.scheduler.push(lane, grant),
            Some(second) => second.defer(table, lane, grant),
        }
    }
}
