//! What happened to each record, as its user saw it, and the promises that this must keep.

use lockset::Metrics;

use super::Request;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Buffered,
    Inside,
    Finished,
    Refused,
    /// It was inside a Lock that was dropped.
    Dropped,
}

#[derive(Debug)]
pub struct Record {
    /// `None` for a `try_lock`.
    pub lock: Option<usize>,
    pub request: Request,
    pub fate: Fate,
    pub has_come_out: bool,
    pub token: Option<u64>,
    entered_at: Option<u64>,
    left_at: Option<u64>,
}

impl Record {
    pub fn is_live(&self) -> bool {
        matches!(self.fate, Fate::Buffered | Fate::Inside)
    }

    /// For each claim in common, whether both are readers.
    fn overlaps(&self, other: &Self) -> impl Iterator<Item = bool> {
        self.request.claims.iter().flat_map(|ours| {
            let same = other.request.claims.iter().filter(|theirs| theirs.0 == ours.0);
            same.map(|theirs| ours.1 && theirs.1)
        })
    }
}

/// The records in the order in which they reached the set.
#[derive(Default)]
pub struct History {
    pub records: Vec<Record>,
    clock: u64,
}

impl History {
    pub fn arrive(&mut self, lock: Option<usize>, request: Request) -> usize {
        self.records.push(Record {
            lock,
            request,
            fate: Fate::Buffered,
            has_come_out: false,
            token: None,
            entered_at: None,
            left_at: None,
        });
        self.records.len() - 1
    }

    pub fn enter(&mut self, id: usize) {
        self.clock += 1;
        self.change(id, Fate::Buffered, Fate::Inside).entered_at = Some(self.clock);
    }

    pub fn leave(&mut self, id: usize, fate: Fate) {
        self.clock += 1;
        self.change(id, Fate::Inside, fate).left_at = Some(self.clock);
    }

    pub fn change(&mut self, id: usize, from: Fate, to: Fate) -> &mut Record {
        assert_eq!(std::mem::replace(&mut self.records[id].fate, to), from, "record {id}");
        &mut self.records[id]
    }

    pub fn of(&self, lock: usize) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(move |record| record.lock == Some(lock))
    }

    pub fn count(&self, lock: usize, fate: Fate) -> usize {
        self.of(lock).filter(|record| record.fate == fate).count()
    }

    /// Whether an earlier record that is still there conflicts with it.
    pub fn is_blocked(&self, id: usize) -> bool {
        let overlaps =
            |other: &Record| other.overlaps(&self.records[id]).any(|both_read| !both_read);
        self.records[..id].iter().any(|other| other.is_live() && overlaps(other))
    }

    /// Of two records in conflict, the earlier left before the later entered.
    pub fn assert_serial(&self) {
        let ran: Vec<_> = self.records.iter().filter(|r| r.entered_at.is_some()).collect();
        for (position, later) in ran.iter().enumerate() {
            for earlier in &ran[..position] {
                if earlier.overlaps(later).any(|both_read| !both_read) {
                    assert!(earlier.entered_at < later.entered_at, "order: {earlier:?} {later:?}");
                    assert!(earlier.left_at < later.entered_at, "exclusion: {earlier:?} {later:?}");
                }
                if let (Some(first), Some(second)) = (earlier.token, later.token) {
                    assert!(first < second || earlier.overlaps(later).all(|both_read| both_read));
                }
            }
        }
    }

    /// When nothing is woken, every refusal has come out and every finished key has been freed.
    pub fn assert_recount(&self, metrics: Metrics) {
        let count = |fate| self.records.iter().filter(|r| r.fate == fate).count() as u64;
        assert_eq!(metrics.released, count(Fate::Finished));
        assert_eq!(metrics.held + metrics.waiting, count(Fate::Inside) + count(Fate::Buffered));
        assert!(metrics.held >= count(Fate::Inside));
        // A refusal can be dropped with its Lock before it comes out.
        assert_eq!(
            metrics.refused + metrics.cancelled,
            count(Fate::Refused) + count(Fate::Dropped)
        );
        assert!(metrics.refused >= count(Fate::Refused));
    }
}
