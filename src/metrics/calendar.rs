//! Dates the table's serials, so that no hold has to read the clock or store a time.

use crate::table::Nanos;

const RESOLUTION: Nanos = 1_000_000;
/// Older marks are thinned until an age can be short by this fraction of itself.
const PRECISION: Nanos = 64;
const MIN_MARKS: usize = 128;

/// Every serial below `before` had happened by `at`.
#[derive(Clone, Copy)]
struct Mark {
    before: u64,
    at: Nanos,
    /// The earliest time that this mark has absorbed.
    since: Nanos,
}

#[derive(Default)]
pub(super) struct Calendar {
    marks: Vec<Mark>,
    thin_at: usize,
}

impl Calendar {
    pub fn mark(&mut self, before: u64, now: Nanos) {
        match self.marks.last_mut() {
            Some(last) if last.before == before => {}
            Some(last) if now - last.since < RESOLUTION => (last.before, last.at) = (before, now),
            _ => self.marks.push(Mark { before, at: now, since: now }),
        }
        if self.marks.len() > self.thin_at.max(MIN_MARKS) {
            self.marks.dedup_by(|later, earlier| {
                let merges = later.at - earlier.since <= (now - later.at) / PRECISION;
                if merges {
                    (earlier.before, earlier.at) = (later.before, later.at);
                }
                merges
            });
            self.thin_at = self.marks.len() + MIN_MARKS;
        }
    }

    /// Every serial below this one is at least `age` old.
    pub fn first_younger_than(&self, age: Nanos, now: Nanos) -> u64 {
        let old = self.marks.partition_point(|mark| now.saturating_sub(mark.at) >= age);
        old.checked_sub(1).map_or(0, |last| self.marks[last].before)
    }

    /// How long ago `serial` was, at least.
    pub fn age(&self, serial: u64, now: Nanos) -> Nanos {
        let first_after = self.marks.partition_point(|mark| mark.before <= serial);
        self.marks.get(first_after).map_or(0, |mark| now.saturating_sub(mark.at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_is_never_long_and_at_most_two_percent_short_in_bounded_memory() {
        let mut calendar = Calendar::default();
        let step = 3 * RESOLUTION;
        let count = 200_000;
        for serial in 0..count {
            calendar.mark(serial + 1, serial * step);
        }
        for serial in (0..count).step_by(97) {
            let (told, real) = (calendar.age(serial, count * step), (count - serial) * step);
            assert!(told <= real && told >= real - real / 50, "{told} for {real}");
        }
        assert!(calendar.marks.len() < 1500, "{}", calendar.marks.len());
    }
}
