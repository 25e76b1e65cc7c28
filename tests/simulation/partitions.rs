//! An input in partitions that can be revoked, as a Kafka consumer's are.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};

use lockset::internals::Partition;
use lockset::stream::Input;

use crate::request::{Id, Record, State, Work};
use crate::source::Account;

const PARTITIONS: usize = 2;

#[derive(Clone)]
pub struct Message {
    pub record: Record,
    partition: Partition,
    /// Shows whether the Lock still has a copy.
    _alive: Rc<()>,
}

impl Work for Message {
    fn ids(&self) -> Vec<Id> {
        self.record.ids()
    }
}

/// One stay of a partition with the Lock. A record's id is its offset.
struct Assignment {
    partition: Partition,
    is_cancelled: bool,
    read: Vec<Id>,
}

#[derive(Default)]
pub struct Partitions {
    assignments: Vec<Assignment>,
    /// The assignment of each record that is inside the Lock.
    inside: BTreeMap<Id, (usize, Weak<()>)>,
    waker: Option<Waker>,
    has_revocations: bool,
    /// A consumer's thread can revoke a partition in the middle of the Lock's round.
    pub revokes_at_next_read: bool,
}

impl Partitions {
    fn assignment(&self, id: Id) -> Option<&Assignment> {
        Some(&self.assignments[self.inside.get(&id)?.0])
    }

    pub fn is_cancelled(&self, id: Id) -> bool {
        self.assignment(id).is_some_and(|assignment| assignment.is_cancelled)
    }

    /// The records inside the Lock whose partitions have been revoked.
    pub fn revoked(&self) -> Vec<Id> {
        let is_revoked = |id: &Id| self.assignment(*id).is_some_and(|it| it.partition.is_revoked());
        self.inside.keys().copied().filter(is_revoked).collect()
    }

    pub fn check_start(&self, ids: &[Id]) {
        let Some(Assignment { partition, read, .. }) = self.assignment(ids[0]) else { return };
        assert!(!partition.is_revoked(), "{ids:?} started after their partition was revoked");
        assert!(ids.iter().all(|id| read.contains(id)), "{ids:?} mix partitions");
    }
}

pub struct Consumer(pub Rc<Account>);

impl Input for Consumer {
    type Record = Message;
    type Error = Id;

    fn poll_record(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Message, Id>>> {
        let account = &self.0;
        account.forget_dropped();
        if std::mem::take(&mut account.partitions.borrow_mut().revokes_at_next_read) {
            account.note("revoked during a round");
            account.revoke();
        }
        account.read_one(cx).map_ok(|record| account.assign(record))
    }

    fn connect(&self, waker: &Waker) -> bool {
        self.0.partitions.borrow_mut().waker = Some(waker.clone());
        true
    }

    fn partition_of(message: &Message) -> Option<(&Partition, u64)> {
        Some((&message.partition, message.record.id))
    }

    fn take_revocations(&self) -> bool {
        std::mem::take(&mut self.0.partitions.borrow_mut().has_revocations)
    }
}

impl Account {
    /// Puts a record in one of the partitions that the Lock has, or in a new one if it is short.
    fn assign(&self, record: Record) -> Message {
        let Partitions { assignments, inside, .. } = &mut *self.partitions.borrow_mut();
        let pick = self.model.borrow_mut().random.usize(..PARTITIONS);
        let mut owned =
            (0..assignments.len()).filter(|&it| !assignments[it].partition.is_revoked());
        let index = owned.nth(pick).unwrap_or(assignments.len());
        if index == assignments.len() {
            let partition = Partition::with_unique_positions();
            assignments.push(Assignment { partition, is_cancelled: false, read: Vec::new() });
        }
        assignments[index].read.push(record.id);
        let alive = Rc::new(());
        inside.insert(record.id, (index, Rc::downgrade(&alive)));
        Message { record, partition: assignments[index].partition.clone(), _alive: alive }
    }

    /// Revokes a partition, or cancels one that may have been revoked before.
    pub fn revoke(&self) {
        let (partitions, model) =
            (&mut *self.partitions.borrow_mut(), &mut self.model.borrow_mut());
        let fit: Vec<_> = partitions.assignments.iter_mut().filter(|it| !it.is_cancelled).collect();
        let Some(assignment) = model.random.choice(fit) else { return };
        assignment.is_cancelled = assignment.partition.is_revoked() || model.random.bool();
        if assignment.is_cancelled {
            assignment.partition.cancel();
        } else {
            assignment.partition.revoke();
        }
        if model.sections.keys().any(|id| assignment.read.contains(id)) {
            let how = if assignment.is_cancelled { "cancelled" } else { "revoked" };
            model.note(&format!("partition {how} under a section"));
        }
        partitions.has_revocations = true;
        partitions.waker.iter().for_each(Waker::wake_by_ref);
        self.turns.borrow_mut().note_revocation();
    }

    /// Forgets the records that the Lock has dropped, which only a revocation allows.
    pub fn forget_dropped(&self) {
        let (source, model) = (&mut *self.source.borrow_mut(), &mut *self.model.borrow_mut());
        let Partitions { assignments, inside, .. } = &mut *self.partitions.borrow_mut();
        inside.retain(|id, (index, alive)| {
            if alive.strong_count() == 0
                && source.inside.contains(id)
                && let Some(request) = model.requests.remove(id)
            {
                assert!(assignments[*index].partition.is_revoked(), "{request:?} was dropped");
                model.note(&format!("{:?} dropped with its partition", request.state));
                source.inside.remove(id);
            }
            source.inside.contains(id)
        });
    }

    /// Checks what one poll has left of the records that had been `revoked` before it.
    pub fn check_evicted(&self, revoked: &[Id]) {
        let (model, is_draining) =
            (&mut *self.model.borrow_mut(), self.source.borrow().is_draining);
        for &id in revoked {
            let Some(request) = model.requests.get_mut(&id) else { continue };
            if request.state == State::Waiting {
                // One that had already been refused can still be among the outputs.
                let may_be_refused = request.terms.can_refuse() || request.may_be_lost();
                assert!(may_be_refused || is_draining, "{request:?} stayed in the buffer");
                request.is_evicted = !self.plan.skips_attempts();
            }
        }
    }

    /// Checks that a poll has stopped the sections of these records, if they had been `cancelled`.
    pub fn check_stopped(&self, cancelled: &[Id]) {
        let model = self.model.borrow();
        let running = cancelled.iter().find(|id| model.sections.contains_key(id));
        assert_eq!(running, None, "a section outlived its partition");
    }

    /// Each partition has finished up to its first unfinished record, and no further.
    pub fn check_offsets(&self) {
        let unfinished = &self.source.borrow().unfinished;
        for Assignment { partition, read, .. } in &self.partitions.borrow().assignments {
            let finished = read.iter().take_while(|id| !unfinished.contains_key(id)).last();
            assert_eq!(partition.finished(), finished.copied(), "the offset of {read:?}");
        }
    }
}
