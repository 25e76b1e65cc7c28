//! An actor's input, and the account of what has become of each record that it read.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::task::{Context, Poll, Waker};

use crate::fairness::Turns;
use crate::model::Shared;
use crate::partitions::Partitions;
use crate::plan::{Operator, Plan};
use crate::request::{Id, Record, State};

#[derive(Default)]
pub struct Source {
    pub available: usize,
    pub fails_next: bool,
    pub is_closed: bool,
    pub waker: Option<Waker>,
    pub saw_end: bool,
    pub has_error_inside: bool,
    pub is_draining: bool,
    /// Every record that was read.
    read: Vec<Id>,
    positions: BTreeSet<u64>,
    /// Those that have not come out.
    pub inside: BTreeSet<Id>,
    /// The positions of those that have neither given an output nor been settled.
    pub unfinished: BTreeMap<Id, u64>,
}

impl Source {
    pub fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    pub fn expected_checkpoint(&self) -> Option<u64> {
        let open = self.positions.last().filter(|_| !self.saw_end);
        let lowest = self.unfinished.values().next().or(open).map_or(u64::MAX, |lowest| *lowest);
        self.positions.range(..lowest).next_back().copied()
    }

    /// An ordered batch comes out at its first row's turn, so it would pass any row that it skips.
    fn check_consecutive(&self, plan: &Plan, leads: &[Id], ids: &[Id]) {
        let places: BTreeSet<_> =
            leads.iter().map(|id| self.read.binary_search(id).unwrap()).collect();
        let span = &self.read[*places.first().unwrap()..=*places.last().unwrap()];
        let is_whole = span.iter().all(|id| ids.contains(id));
        assert!(plan.window.is_none() || is_whole, "{ids:?} pass an earlier row");
    }

    fn check_room(&self, plan: &Plan) {
        let Some(oldest) = self.inside.first() else { return };
        let ahead = self.read.len() - self.read.binary_search(oldest).unwrap();
        assert!(plan.window.is_none_or(|window| ahead < window), "read past the window");
        // Only in the pair is every record that is inside also in the buffer.
        let is_bounded = plan.operator == Operator::Pair && !plan.terms.refuses_when_full;
        assert!(!is_bounded || self.inside.len() < plan.max_waiting, "read past max_waiting");
    }
}

/// All that is known of one actor. Its input, its sections and the simulation share it.
pub struct Account {
    pub number: usize,
    pub plan: Plan,
    pub model: Shared,
    pub source: RefCell<Source>,
    pub partitions: RefCell<Partitions>,
    pub turns: RefCell<Turns>,
}

impl Account {
    pub fn new(number: usize, plan: Plan, model: &Shared) -> Self {
        let (source, partitions, turns) = Default::default();
        Self { number, plan, model: model.clone(), source, partitions, turns }
    }

    /// The next item of the input, of up to `most` records. An error is the number of records that
    /// had arrived before it.
    pub fn read(&self, cx: &mut Context<'_>, most: usize) -> Poll<Option<Result<Vec<Record>, Id>>> {
        self.turns.borrow_mut().note_read();
        let (source, model) = (&mut *self.source.borrow_mut(), &mut *self.model.borrow_mut());
        assert!(!source.saw_end && !source.has_error_inside, "read past an end or an error");
        assert!(!source.is_draining, "read during a drain");
        if std::mem::take(&mut source.fails_next) {
            source.has_error_inside = true;
            return Poll::Ready(Some(Err(model.arrivals)));
        }
        if source.available == 0 {
            (source.waker, source.saw_end) = (Some(cx.waker().clone()), source.is_closed);
            return if source.is_closed { Poll::Ready(None) } else { Poll::Pending };
        }
        source.check_room(&self.plan);
        let mut records = Vec::new();
        for _ in 0..most.min(source.available) {
            source.available -= 1;
            let position = source.positions.last().unwrap_or(&0) + model.random.u64(..3);
            let record = model.arrive(&self.plan, position);
            source.read.push(record.id);
            source.positions.insert(position);
            source.inside.insert(record.id);
            source.unfinished.insert(record.id, position);
            records.push(record);
        }
        Poll::Ready(Some(Ok(records)))
    }

    pub fn read_one(&self, cx: &mut Context<'_>) -> Poll<Option<Result<Record, Id>>> {
        self.read(cx, 1).map_ok(|mut records| records.remove(0))
    }

    pub fn start(&self, ids: &[Id], state: State, tokens: &[u64]) {
        let leads = self.model.borrow_mut().start(&self.plan, ids, state, tokens);
        if leads != ids {
            self.note("chunk of several");
        }
        if leads.iter().any(|&lead| lead != leads[0]) {
            self.note("batch of several keys");
            self.source.borrow().check_consecutive(&self.plan, &leads, ids);
        }
    }

    /// Notes something that this actor did, and again under its kind if it is on Arrow or a store.
    pub fn note(&self, event: &str) {
        let mut model = self.model.borrow_mut();
        model.note(event);
        if self.plan.is_batched() {
            model.note(&format!("Arrow: {event}"));
        }
        if self.plan.terms.is_on_store {
            model.note(&format!("store: {event}"));
        }
    }
}
