//! Rising numbers for what happens in a table. The serial of a grant is its fencing token.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// Tables draw their numbers in blocks, so that no two in a process issue the same token.
static NEXT_BLOCK: AtomicU64 = AtomicU64::new(1);

/// Blocks start small so that short-lived tables do not use up numbers faster than the nanoseconds
/// pass, since the next process starts its tokens from the time.
const FIRST_BLOCK: u64 = 16;
const LARGEST_BLOCK: u64 = 1 << 14;

pub(super) struct Serials {
    block: Range<u64>,
    block_size: u64,
}

impl Serials {
    pub fn starting_at(first: u64) -> Self {
        NEXT_BLOCK.fetch_max(first, Ordering::Relaxed);
        Self { block: 0..0, block_size: FIRST_BLOCK }
    }

    /// A number above every serial so far, and at or below the next.
    pub fn upcoming(&self) -> u64 {
        self.block.start
    }

    #[inline(always)]
    pub fn next(&mut self) -> u64 {
        self.block.next().unwrap_or_else(|| self.draw_block())
    }

    #[cold]
    fn draw_block(&mut self) -> u64 {
        let first = NEXT_BLOCK.fetch_add(self.block_size, Ordering::Relaxed);
        self.block = first + 1..first + self.block_size;
        self.block_size = LARGEST_BLOCK.min(2 * self.block_size);
        first
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serials_rise_across_blocks_and_never_repeat_between_tables() {
        let (mut first, mut second) = (Serials::starting_at(0), Serials::starting_at(0));
        let others = second.next();
        let mut last = 0;
        for _ in 0..4 * LARGEST_BLOCK {
            let serial = first.next();
            assert!(serial > last && serial != others);
            last = serial;
        }
        assert!(Serials::starting_at(0).next() > last);
    }
}
