//! Critical sections that end when, and how, the simulation says.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use lockset::Attempt;
use tokio::time::Instant;

use crate::model::{Id, Record, Shared, State};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Success,
    PassingFault,
    LastingFault,
    Panic,
}

/// The payload of a planned panic, which names the records that it takes with it.
pub struct Planned(pub Vec<Id>);

/// The simulation's handle on a section.
pub struct Running {
    pub ids: Vec<Id>,
    pub actor: usize,
    /// `None` in plain `process`, whose sections cannot fail.
    pub attempt: Option<Attempt>,
    pub ending: Option<Ending>,
    pub waker: Option<Waker>,
}

pub struct Section {
    model: Shared,
    ids: Vec<Id>,
}

impl Section {
    pub fn start(
        shared: &Shared,
        actor: usize,
        records: &[Record],
        attempt: Option<Attempt>,
    ) -> Self {
        let model = &mut *shared.borrow_mut();
        let ids: Vec<_> = records.iter().map(|record| record.id).collect();
        if records.len() > 1 {
            model.note("chunk of several");
            let key = records[0].claims[0].0;
            let fits = |r: &Record| !r.only_reads(key) && r.keys().iter().all(|k| *k == key);
            assert!(ids.is_sorted() && records.iter().all(fits), "a bad chunk: {records:?}");
        }
        model.start(&ids, State::Running, attempt.as_ref().map(Attempt::token));
        ids.iter().for_each(|&id| model.request(id).leased_from = Instant::now());
        if let Some(number) = attempt.as_ref().map(Attempt::number) {
            assert_eq!(number, model.request(ids[0]).attempts);
            if number > 1 {
                model.note("retried");
            }
        }
        let ending = (model.random.u8(..4) == 0).then_some(Ending::Success);
        let running = Running { ids: ids.clone(), actor, attempt, ending, waker: None };
        model.sections.insert(ids[0], running);
        Self { model: shared.clone(), ids }
    }
}

impl Future for Section {
    type Output = Result<Vec<Id>, Ending>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut model = self.model.borrow_mut();
        let running = model.sections.get_mut(&self.ids[0]).unwrap();
        running.waker = Some(cx.waker().clone());
        let Some(ending) = running.ending else { return Poll::Pending };
        if matches!(ending, Ending::PassingFault | Ending::LastingFault) {
            return Poll::Ready(Err(ending));
        }
        model.requests.retain(|id, _| !self.ids.contains(id));
        if ending == Ending::Panic {
            std::panic::resume_unwind(Box::new(Planned(self.ids.clone())));
        }
        Poll::Ready(Ok(self.ids.clone()))
    }
}

impl Drop for Section {
    fn drop(&mut self) {
        let mut model = self.model.borrow_mut();
        model.sections.remove(&self.ids[0]);
        for id in &self.ids {
            model.requests.entry(*id).and_modify(|request| request.state = State::Stopped);
        }
    }
}
