//! How often a set reads the clock, which costs as much as a grant.
//!
//! While traffic is calm, every use of the set is timed and every record is sampled. The further a
//! burst outruns that, the fewer are, so that even a short one is sampled from end to end.

use crate::table::Nanos;

/// Traffic is calm up to one use or arrival in this long, after a first few.
const CALM_INTERVAL: Nanos = 30_000;
const CALM_BURST: u64 = 32;
/// The gap widens by one for this much traffic beyond that.
const EXCESS_PER_STEP: u64 = 16;
/// Prime, so that a workload with a period is not sampled at one phase.
const WIDEST_GAP: u64 = 1021;

/// A leaky bucket.
#[derive(Default)]
pub(crate) struct Sampling {
    excess: u64,
    leaked_until: Nanos,
}

impl Sampling {
    /// Takes in the traffic since the last call, and says how much may pass before the next.
    pub fn gap(&mut self, traffic: u64, now: Nanos) -> u64 {
        let leaked = (now - self.leaked_until) / CALM_INTERVAL;
        self.leaked_until += leaked * CALM_INTERVAL;
        let most = CALM_BURST + (WIDEST_GAP - 1) * EXCESS_PER_STEP;
        self.excess = (self.excess + traffic).saturating_sub(leaked).min(most);
        1 + self.excess.saturating_sub(CALM_BURST) / EXCESS_PER_STEP
    }
}
