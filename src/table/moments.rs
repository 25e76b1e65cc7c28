//! The table's logical clock, which issues the fencing tokens and paces reads of the real one.
//!
//! Reading a clock costs as much as a whole grant. So events take a number, their *moment*, and
//! only some of them ask for the time: all of them while traffic is calm, and one in
//! [`BUSY_STRIDE`] when it is not. The metrics date the rest from those.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Nanos;

/// Prime, so that a workload with a period is not sampled at one phase.
const BUSY_STRIDE: u64 = 1021;
const CALM_EVENTS_PER_PERIOD: u64 = 32;
const PERIOD: Nanos = 1_000_000;

/// Tables draw their numbers in blocks, so that no two sets in a process issue the same token.
const BLOCK: u64 = 1 << 20;
static NEXT_BLOCK: AtomicU64 = AtomicU64::new(1);

pub(super) struct Moments {
    next: u64,
    block_end: u64,
    stop_at: u64,
    calm_left: u64,
    period_began_at: Nanos,
    period_events: u64,
}

impl Moments {
    pub fn new() -> Self {
        let next = NEXT_BLOCK.fetch_add(BLOCK, Ordering::Relaxed);
        Self {
            next,
            block_end: next + BLOCK,
            stop_at: next + 1,
            calm_left: CALM_EVENTS_PER_PERIOD,
            period_began_at: 0,
            period_events: 0,
        }
    }

    /// A number above every moment so far, and at or below the next.
    pub fn upcoming(&self) -> u64 {
        self.next
    }

    /// How many events pass between two that ask for the time.
    pub fn stride(&self) -> u64 {
        if self.calm_left > 0 { 1 } else { BUSY_STRIDE }
    }

    /// The next moment, and whether it asks for the time.
    #[inline(always)]
    pub fn take(&mut self) -> (u64, bool) {
        let moment = self.next;
        self.next += 1;
        let stops = self.next == self.stop_at;
        if stops {
            self.stop();
        }
        (moment, stops)
    }

    #[cold]
    fn stop(&mut self) {
        if self.next == self.block_end {
            self.next = NEXT_BLOCK.fetch_add(BLOCK, Ordering::Relaxed);
            self.block_end = self.next + BLOCK;
        }
        self.period_events += self.stride();
        self.calm_left = self.calm_left.saturating_sub(1);
        self.plan_stop();
    }

    fn plan_stop(&mut self) {
        self.stop_at = (self.next + self.stride()).min(self.block_end);
    }

    /// Goes back to timing every event once the traffic has calmed down.
    pub fn observe(&mut self, now: Nanos) {
        let periods = (now - self.period_began_at) / PERIOD;
        if periods == 0 {
            return;
        }
        if self.period_events / periods <= CALM_EVENTS_PER_PERIOD {
            self.calm_left = CALM_EVENTS_PER_PERIOD;
            self.plan_stop();
        }
        self.period_began_at = now;
        self.period_events = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moments_rise_across_blocks_and_never_repeat_between_tables() {
        let mut first = Moments::new();
        let mut second = Moments::new();
        let (others, _) = second.take();
        let mut last = 0;
        for _ in 0..2 * BLOCK + 2 {
            let (moment, _) = first.take();
            assert!(moment > last && moment != others);
            last = moment;
        }
        assert!(Moments::new().take().0 > last);
    }
}
