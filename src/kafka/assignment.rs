//! One partition, from when the group gives it to this member until it takes it back.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rdkafka::Offset;

use super::ConsumerError;
use super::commit::{Commit, lists_records};
use super::fingerprint::Fingerprint;
use super::inbox::lock;
use super::jumps::Jump;
use crate::metrics::Frontier;
use crate::stream::progress::Partition;

const NONE: i64 = -1;

/// A partition that comes back is a new assignment, so late work of the old one commits nothing.
pub(super) struct Assignment {
    /// Tells it from every other, for its records on disk.
    #[cfg(feature = "spill")]
    pub serial: u64,
    pub topic: String,
    pub partition: i32,
    pub progress: Partition,
    committed: Mutex<Option<Commit>>,
    course: Mutex<Course>,
    next: Next,
}

/// Where its offsets have done anything but rise by one with each record.
#[derive(Default)]
struct Course {
    runs: Vec<Run>,
    /// The position of the last record, and the offset past the markers that follow it.
    passed: Option<(Option<u64>, i64)>,
    /// Offsets that the broker did not have, and that the deliveries have yet to reach.
    resets: BTreeSet<i64>,
    must_rewind: bool,
    /// The highest record that has been sent to the Lock, here or by the owner whose snapshot it has.
    last: Option<Fingerprint>,
    log: Log,
    /// Where the log began when a loss was last looked for, unless a record has come since.
    beginning: Option<i64>,
}

/// Whether the log is the one that the snapshot was taken of. It can be cut during the replay too.
#[derive(Clone, Copy, Default, PartialEq)]
enum Log {
    #[default]
    Trusted,
    /// Records may have been skipped wrongly, until this one has come again.
    Awaits(Fingerprint),
    Changed,
}

/// The start of a stretch of rising offsets. Another begins whenever the partition goes back, as
/// after a truncation. The checkpoint counts in positions, which go on rising, so that unfinished
/// records from before still hold the commits back.
struct Run {
    position: u64,
    offset: i64,
}

impl Run {
    fn offset_at(&self, position: u64) -> i64 {
        self.offset.saturating_add_unsigned(position - self.position)
    }
}

/// What follows the last record that librdkafka delivered. Only the polling thread writes it. It is
/// alone in a cache line, since that happens for each record while the Lock's thread reads the rest.
#[repr(align(128))]
struct Next {
    /// 0 before the first record.
    position: AtomicU64,
    offset: AtomicI64,
    /// Whether markers have been passed since. After a truncation, a record can have their offset.
    has_passed: AtomicBool,
    /// The lowest offset at which a record needs a look at [`Log`].
    check_from: AtomicI64,
}

impl Assignment {
    /// It starts at the group's commit, or else at the beginning of its log.
    pub fn new(topic: &str, partition: i32, committed: Option<Commit>) -> Arc<Self> {
        let (snapshot, last) = committed.clone().and_then(|commit| commit.beyond).unzip();
        let offset = committed.as_ref().map_or(NONE, |commit| commit.offset);
        let log = last.map_or(Log::Trusted, Log::Awaits);
        Arc::new(Self {
            #[cfg(feature = "spill")]
            serial: {
                static SERIALS: AtomicU64 = AtomicU64::new(0);
                SERIALS.fetch_add(1, Ordering::Relaxed)
            },
            topic: topic.to_owned(),
            partition,
            progress: snapshot.map_or_else(Partition::with_unique_positions, Partition::resume),
            committed: committed.into(),
            course: Course { last, log, ..Course::default() }.into(),
            next: Next {
                position: 0.into(),
                offset: offset.into(),
                has_passed: false.into(),
                check_from: last.map_or(i64::MAX, |last| last.offset).into(),
            },
        })
    }

    pub fn name(&self) -> (&str, i32) {
        (&self.topic, self.partition)
    }

    pub fn is(&self, topic: &str, partition: i32) -> bool {
        self.partition == partition && self.topic == topic
    }

    pub fn is_revoked(&self) -> bool {
        self.progress.is_revoked()
    }

    /// Whether it has to be read again from its commit, without its snapshot.
    pub fn is_mismatched(&self) -> bool {
        self.progress.is_mismatched() || lock(&self.course).log == Log::Changed
    }

    /// Whether a record may be delivered. None may once one has shown that the log has changed.
    #[inline]
    pub fn admits(&self, offset: i64, fingerprint: impl FnOnce() -> Fingerprint) -> bool {
        offset < self.next.check_from.load(Ordering::Relaxed) || self.check_log(fingerprint())
    }

    #[cold]
    fn check_log(&self, record: Fingerprint) -> bool {
        let log = &mut lock(&self.course).log;
        let is_same = [Log::Trusted, Log::Awaits(record)].contains(log);
        *log = if is_same { Log::Trusted } else { Log::Changed };
        self.next.check_from.store(if is_same { i64::MAX } else { i64::MIN }, Ordering::Relaxed);
        is_same
    }

    /// Notes where the log ends. One that has been cut may never reach the snapshot's last record.
    pub fn note_end(&self, end: i64) {
        let log = &mut lock(&self.course).log;
        if matches!(log, Log::Awaits(last) if last.offset >= end) {
            *log = Log::Changed;
        }
    }

    /// Notes where the log begins, once any loss before that has been reported.
    pub fn note_beginning(&self, offset: i64) {
        lock(&self.course).beginning = Some(offset);
    }

    /// Notes a delivery. It returns the record's position, and any loss that has come before it.
    #[inline]
    pub fn deliver(&self, offset: i64) -> (u64, Option<ConsumerError>) {
        let expected = self.next.offset.load(Ordering::Relaxed);
        let mut delivery = (self.next.position.load(Ordering::Relaxed), None);
        if offset != expected || delivery.0 == 0 || self.next.has_passed.load(Ordering::Relaxed) {
            delivery = self.deliver_after_a_jump(offset);
        }
        self.next.offset.store(offset.saturating_add(1), Ordering::Relaxed);
        self.next.position.store(delivery.0 + 1, Ordering::Relaxed);
        delivery
    }

    fn deliver_after_a_jump(&self, offset: i64) -> (u64, Option<ConsumerError>) {
        let mut course = lock(&self.course);
        let (expected, loss) = (self.expected(&course), self.loss_before(&mut course, offset));
        let has_gone_back = Some(offset) < expected;
        if has_gone_back {
            let Self { topic, partition, .. } = self;
            tracing::warn!(topic, partition, offset, "the partition's offsets went back");
            course.resets.clear();
        }
        (course.passed, course.beginning) = (None, None);
        self.next.has_passed.store(false, Ordering::Relaxed);
        let position = match course.runs.last() {
            Some(run) if !has_gone_back => {
                return (run.position + offset.abs_diff(run.offset), loss);
            }
            None if !has_gone_back => offset.unsigned_abs(),
            // Past all that has been read, and all that a snapshot could skip.
            _ => {
                let past_last = course.last.map_or(0, |last| last.offset.unsigned_abs() + 1);
                past_last.max(self.next.position.load(Ordering::Relaxed))
            }
        };
        course.runs.push(Run { position, offset });
        (position, loss)
    }

    /// Notes the last of some records, before the Lock can read them.
    pub fn note_last(&self, record: Fingerprint) {
        let last = &mut lock(&self.course).last;
        *last = last.filter(|last| last.offset > record.offset).or(Some(record));
    }

    /// Notes that no record comes before `offset`, and returns the loss that this shows, if any.
    pub fn pass_to(&self, offset: i64) -> Option<ConsumerError> {
        let mut course = lock(&self.course);
        if Some(offset) <= self.expected(&course) {
            return None;
        }
        let loss = self.loss_before(&mut course, offset);
        course.passed = Some((self.last_position(), offset));
        self.next.has_passed.store(true, Ordering::Relaxed);
        if matches!(course.log, Log::Awaits(last) if last.offset < offset) {
            course.log = Log::Changed;
        }
        loss
    }

    /// A gap is a loss only from an offset that the broker has said it no longer has.
    fn loss_before(&self, course: &mut Course, offset: i64) -> Option<ConsumerError> {
        course.resets.first()?;
        let (expected, later) = (self.expected(course), course.resets.split_off(&offset));
        let reached = std::mem::replace(&mut course.resets, later);
        let first = reached.into_iter().find(|reset| Some(*reset) >= expected)?;
        let (topic, partition) = (self.topic.clone(), self.partition);
        Some(ConsumerError::Deleted { topic, partition, offsets: first..offset })
    }

    /// Says whether it now has to be [rewound](Self::take_rewind).
    pub fn note_jump(&self, jump: Jump) -> bool {
        let mut course = lock(&self.course);
        match jump {
            Jump::ResetAt(offset) => _ = course.resets.insert(offset),
            Jump::SeekTo(offset) => {
                course.must_rewind = Some(offset) > self.expected(&course);
                // The markers from there on have gone, and records may take their offsets.
                course.passed = course.passed.map(|(last, passed)| (last, passed.min(offset)));
            }
        }
        course.must_rewind
    }

    /// Where to seek to, if librdkafka has dropped records that it had fetched and not delivered.
    pub fn take_rewind(&self) -> Option<Offset> {
        let must_rewind = std::mem::take(&mut lock(&self.course).must_rewind);
        must_rewind.then(|| self.next_offset().map_or(Offset::Beginning, Offset::Offset))
    }

    /// Whether the broker has said that it does not have the offset that comes next.
    pub fn is_at_a_reset(&self) -> bool {
        let course = lock(&self.course);
        self.expected(&course).is_some_and(|next| course.resets.contains(&next))
    }

    /// The lowest offset that the next record can have, unless the partition goes back.
    pub fn next_offset(&self) -> Option<i64> {
        self.expected(&lock(&self.course))
    }

    fn expected(&self, course: &Course) -> Option<i64> {
        let after_last = Some(self.next.offset.load(Ordering::Relaxed)).filter(|it| *it != NONE);
        after_last.max(course.passed.map(|(_, offset)| offset))
    }

    fn last_position(&self) -> Option<u64> {
        self.next.position.load(Ordering::Relaxed).checked_sub(1)
    }

    /// What to commit, unless it has been committed. The offset is one past the finished prefix and
    /// the markers that end the log, or where the partition has since gone back to, if that is lower.
    pub fn uncommitted(&self) -> Option<Commit> {
        let snapshot = self.progress.snapshot();
        let (finished, is_mismatched) = (snapshot.position(), self.progress.is_mismatched());
        let Course { runs, passed, last, log, .. } = &*lock(&self.course);
        // The Lock's replay can end before the last record comes, as a snapshot may stop short of it.
        if *log != Log::Trusted {
            return None;
        }
        let offset = match passed {
            Some((last, offset)) if *last == finished => *offset,
            _ => {
                let (begun, later) =
                    runs.split_at(runs.partition_point(|run| Some(run.position) <= finished));
                let after_prefix =
                    begun.last().zip(finished).map(|(run, last)| run.offset_at(last + 1));
                later.iter().map(|run| run.offset).chain(after_prefix).min()?
            }
        };
        // The next owner's positions are offsets, which these are until the partition goes back.
        let fits =
            matches!(runs[..], [Run { position, offset }] if position == offset.unsigned_abs());
        let snapshot = Some(snapshot).filter(|it| fits && !is_mismatched && lists_records(it));
        let commit = Some(Commit { offset, beyond: snapshot.zip(*last) });
        (commit != *lock(&self.committed)).then_some(commit)?
    }

    /// What is [uncommitted](Self::uncommitted), as far as librdkafka's `position` allows. It has
    /// none between a truncation and the next record, and only a record moves it past a loss.
    pub fn due(&self, position: Option<i64>) -> Option<Commit> {
        let commit = self.uncommitted()?;
        if lock(&self.course).beginning == Some(commit.offset) {
            return Some(commit);
        }
        Some(Commit { offset: commit.offset.min(position?), ..commit })
    }

    pub fn committed(&self) -> Option<i64> {
        lock(&self.committed).as_ref().map(|commit| commit.offset)
    }

    pub fn set_committed(&self, commit: Commit) {
        *lock(&self.committed) = Some(commit);
    }

    /// About how many records are on their way from librdkafka to the Lock.
    pub fn delivered_and_unread(&self) -> u64 {
        let first = lock(&self.course).runs.first().map(|run| run.position);
        let unread = self.progress.highest().map(|read| read + 1).max(first);
        unread.map_or(0, |unread| self.next.position.load(Ordering::Relaxed).saturating_sub(unread))
    }

    pub fn stuck_at(&self) -> Option<i64> {
        self.offset_at(self.progress.abandoned().filter(|_| !self.is_revoked())?)
    }

    /// Where its commits have got to, in offsets, unless it has been revoked.
    pub fn frontier(&self) -> Option<Frontier> {
        let Frontier { unfinished, dropped, activity, .. } = self.progress.frontier();
        let offset = |position: Option<u64>| self.offset_at(position?)?.try_into().ok();
        (!self.is_revoked()).then(|| Frontier {
            partition: Some(format!("{}/{}", self.topic, self.partition)),
            unfinished: offset(unfinished),
            dropped: offset(dropped),
            activity,
        })
    }

    fn offset_at(&self, position: u64) -> Option<i64> {
        let runs = &lock(&self.course).runs;
        runs.iter().rfind(|run| run.position <= position).map(|run| run.offset_at(position))
    }
}

#[cfg(all(test, not(lockset_loom)))]
mod tests {
    use super::*;

    /// Begins a record at each offset, and returns a way to finish the nth.
    fn read(assignment: &Assignment, offsets: &[i64]) -> impl FnMut(usize) {
        let begin = |offset: &i64| {
            assignment.progress.begin(assignment.deliver(*offset).0, Default::default())
        };
        let mut positions: Vec<_> = offsets.iter().map(begin).collect();
        move |nth| positions[nth].take().unwrap().finish()
    }

    fn due(assignment: &Assignment) -> Option<i64> {
        assignment.uncommitted().map(|commit| commit.offset)
    }

    #[test]
    fn commits_pass_gaps_in_offsets_but_no_unfinished_record() {
        let assignment = Assignment::new("compacted", 0, None);
        let mut finish = read(&assignment, &[10, 14, 20]);
        finish(2);
        assert_eq!(due(&assignment), Some(10));
        finish(0);
        assert_eq!(due(&assignment), Some(11));
        finish(1);
        assert_eq!(due(&assignment), Some(21));
        assignment.set_committed(Commit { offset: 21, beyond: None });
        assert_eq!(due(&assignment), None);
    }

    #[test]
    fn a_record_that_takes_the_offset_of_a_truncated_marker_holds_the_commit() {
        for is_announced in [true, false] {
            let assignment = Assignment::new("transactional", 0, None);
            (0..5).for_each(read(&assignment, &[0, 1, 2, 3, 4]));
            assignment.pass_to(6);
            assert_eq!(due(&assignment), Some(6));
            if is_announced {
                assert!(!assignment.note_jump(Jump::SeekTo(5)));
                assert_eq!(due(&assignment), Some(5));
            }
            let mut finish = read(&assignment, &[5]);
            assert_eq!(due(&assignment), Some(5));
            finish(0);
            assert_eq!(due(&assignment), Some(6));
        }
    }

    const LAST: Fingerprint = Fingerprint { offset: 4, hash: 7 };

    /// The next owner after one that was stuck at 0, had read to 2 and had been sent [`LAST`]. It has
    /// run 0 and skipped 1 and 2, which ends the Lock's replay.
    fn replayed() -> Arc<Assignment> {
        let first = Assignment::new("replayed", 0, None);
        let mut finish = read(&first, &[0, 1, 2]);
        (1..3).for_each(&mut finish);
        first.note_last(LAST);
        let second = Assignment::new("replayed", 0, first.uncommitted());
        for offset in 0..3 {
            assert!(second.admits(offset, || Fingerprint { offset, hash: 0 }));
            let position = second.progress.begin(second.deliver(offset).0, Default::default());
            assert_eq!(position.map(|it| it.finish()).is_some(), offset == 0);
        }
        second
    }

    #[test]
    fn what_a_snapshot_skipped_is_committed_only_once_its_last_record_has_come_again() {
        let assignment = replayed();
        assignment.note_end(5);
        assignment.pass_to(4);
        assert_eq!(due(&assignment), None);
        assert!(assignment.admits(4, || LAST));
        read(&assignment, &[4])(0);
        assert_eq!((due(&assignment), assignment.is_mismatched()), (Some(5), false));
    }

    #[test]
    fn a_log_that_is_cut_during_a_replay_is_a_mismatch_and_commits_nothing() {
        let signs: [fn(&Assignment); 4] = [
            |it| assert!(!it.admits(4, || Fingerprint { hash: 8, ..LAST })),
            |it| assert!(!it.admits(5, || Fingerprint { offset: 5, ..LAST })),
            |it| assert_eq!(it.pass_to(5), None),
            |it| it.note_end(4),
        ];
        for sign in signs {
            let assignment = replayed();
            sign(&assignment);
            assert_eq!((due(&assignment), assignment.is_mismatched()), (None, true));
            assert!(!assignment.admits(6, || Fingerprint { offset: 6, hash: 0 }));
        }
    }

    #[test]
    fn a_loss_that_empties_the_log_is_committed_although_no_record_moves_the_position() {
        for (offsets, position) in [(&[][..], None), (&[1], Some(2))] {
            let assignment =
                Assignment::new("emptied", 0, Some(Commit { offset: 1, beyond: None }));
            (0..offsets.len()).for_each(read(&assignment, offsets));
            let due = || assignment.due(position).map(|commit| commit.offset);
            assignment.note_jump(Jump::ResetAt(position.unwrap_or(1)));
            assert!(assignment.pass_to(9).is_some());
            assert_eq!(due(), position);
            assignment.note_beginning(9);
            assert_eq!(due(), Some(9));
        }
    }

    #[test]
    fn commits_pass_no_unfinished_record_on_either_side_of_a_truncation() {
        let assignment = Assignment::new("truncated", 0, None);
        let mut finish = read(&assignment, &[10, 11, 12, 13, 12, 13]);
        for (nth, next) in [(5, 10), (0, 11), (1, 12), (2, 12), (3, 12), (4, 14)] {
            finish(nth);
            assert_eq!(due(&assignment), Some(next));
        }
    }
}
