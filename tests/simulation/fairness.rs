//! The scheduler's bounds on waiting, as far as they can be seen from outside a Lock.
//!
//! The set lists each record that holds its keys and has not started, by token. One of those may
//! yet be lost or refused, so what has passed it is judged only if it does start.

use std::collections::{BTreeMap, BTreeSet};

use lockset::Place;

use crate::plan::{Feed, Plan};
use crate::request::State;
use crate::set::Holder;
use crate::source::Account;

/// A record that holds its keys inside the Lock.
#[derive(Debug)]
struct Ready {
    /// How many others did when it was first seen.
    rivals: usize,
    /// The first attempts that have started since.
    passed_by: usize,
    /// Whether a retry has since taken more than its share of the workers.
    is_crowded_out: bool,
}

#[derive(Default)]
pub struct Turns {
    ready: BTreeMap<u64, Ready>,
    /// The first attempts that have started while the input had a record for which there was room.
    starts_since_read: usize,
    was_last_a_retry: bool,
}

impl Turns {
    pub fn note_read(&mut self) {
        self.starts_since_read = 0;
    }

    /// A record that is revoked just before it starts has had a turn, unseen.
    pub fn note_revocation(&mut self) {
        self.was_last_a_retry = false;
    }
}

/// Each rival has one turn, and the other lane has one before each of those and before the record's
/// own. A round shares out all the free workers at once, which can move the record to its end.
fn most_passes(plan: &Plan, rivals: usize) -> usize {
    // For a batch, a lane is sorted by partition and by order, so others can be put ahead once.
    let may_be_sorted =
        if plan.feed == Feed::Partitions { Some(plan.max_waiting) } else { plan.window };
    let sorted_ahead =
        may_be_sorted.filter(|_| plan.is_batched() || plan.is_in_batches).unwrap_or(0);
    2 * (rivals + sorted_ahead) + plan.concurrency
}

/// A round of released records can follow a read. Then what was read has a turn for each worker,
/// and so have the released records in between.
fn most_starts_between_reads(plan: &Plan) -> usize {
    3 * plan.concurrency
}

impl Account {
    /// Notes which of the Lock's records are ready, just before a poll that may start some.
    pub fn see_ready(&self, holders: &[Holder]) {
        let is_ready = |it: &&Holder| it.actor == Some(self.number) && it.place == Place::Granted;
        let tokens: BTreeSet<_> = holders.iter().filter(is_ready).map(|it| it.token).collect();
        let ready = &mut self.turns.borrow_mut().ready;
        ready.retain(|token, _| tokens.contains(token));
        for &token in &tokens {
            ready.entry(token).or_insert_with(|| {
                let rivals = tokens.len() - 1 + self.ready_without_keys();
                Ready { rivals, passed_by: 0, is_crowded_out: false }
            });
        }
    }

    /// The set lists its holders by key, and so leaves these out.
    fn ready_without_keys(&self) -> usize {
        let (model, source) = (self.model.borrow(), self.source.borrow());
        let inside = source.inside.iter().filter_map(|id| model.requests.get(id));
        inside.filter(|it| it.state == State::Waiting && it.record.claims.is_empty()).count()
    }

    /// Whether nothing but the scheduler keeps the Lock from reading. Batches are read by the clock.
    fn is_input_ready(&self) -> bool {
        let (source, plan) = (self.source.borrow(), &self.plan);
        let has_other_limits = plan.max_held.is_some() || plan.window.is_some();
        let is_open = !source.is_draining && !source.has_error_inside;
        let has_room = source.inside.len() < plan.max_waiting;
        let is_paced = plan.is_batched() || plan.terms.is_on_store;
        source.available > 0 && is_open && has_room && !has_other_limits && !is_paced
    }

    pub fn check_first_attempt(&self, tokens: &[u64]) {
        let turns = &mut *self.turns.borrow_mut();
        for ready in tokens.iter().filter_map(|token| turns.ready.remove(token)) {
            assert!(!ready.is_crowded_out, "retries had over half the workers: {:?}", self.plan);
            let is_fair = ready.passed_by <= most_passes(&self.plan, ready.rivals);
            assert!(is_fair, "a record waited too many turns: {ready:?} in {:?}", self.plan);
            if ready.passed_by > 0 {
                self.note("waited for its turn");
            }
        }
        turns.ready.values_mut().for_each(|ready| ready.passed_by += 1);
        turns.was_last_a_retry = false;

        turns.starts_since_read =
            if self.is_input_ready() { turns.starts_since_read + 1 } else { 0 };
        let is_fair = turns.starts_since_read <= most_starts_between_reads(&self.plan);
        assert!(is_fair, "the input missed its turn: {:?}", self.plan);
        if turns.starts_since_read > 1 {
            self.note("input waited for its turn");
        }
    }

    /// Notes the start of a retry, beside `others` that are running.
    pub fn note_retry(&self, others: usize) {
        let turns = &mut *self.turns.borrow_mut();
        let is_over_share = match self.plan.concurrency {
            // A single worker alternates.
            1 => turns.was_last_a_retry,
            workers => others >= workers / 2,
        };
        turns.ready.values_mut().for_each(|ready| ready.is_crowded_out |= is_over_share);
        turns.was_last_a_retry = true;
        if is_over_share {
            self.note("retry took a spare worker");
        } else if !turns.ready.is_empty() {
            self.note("retry went first");
        }
    }
}
