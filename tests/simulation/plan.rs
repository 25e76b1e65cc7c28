//! The options that an actor is given at random.

use std::time::Duration;

use fastrand::Rng;

/// The options that apply to each request of a Lock or a guard.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub lease: Option<Duration>,
    pub max_wait: Option<Duration>,
    pub max_waiting_per_key: Option<usize>,
    pub refuses_when_full: bool,
    pub is_on_store: bool,
}

impl Terms {
    fn pick(random: &mut Rng) -> Self {
        Self {
            lease: random.bool().then(|| millis(random)),
            max_wait: (random.u8(..3) == 0).then(|| millis(random)),
            max_waiting_per_key: (random.u8(..4) == 0).then(|| random.usize(1..6)),
            refuses_when_full: random.u8(..4) == 0,
            is_on_store: false,
        }
    }

    /// A lease of no length ends in the instant in which it begins.
    pub fn has_instant_lease(&self) -> bool {
        self.lease == Some(Duration::ZERO)
    }

    /// Whether a request can be turned away while it waits.
    pub fn can_refuse(&self) -> bool {
        let has_limit = self.max_wait.is_some() || self.max_waiting_per_key.is_some();
        has_limit || self.refuses_when_full || self.is_on_store
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Operator {
    #[default]
    Guard,
    Pair,
    Process,
}

/// What an actor reads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Feed {
    #[default]
    Records,
    Partitions,
    Batches {
        keys_per_row: usize,
    },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Plan {
    pub operator: Operator,
    pub feed: Feed,
    /// Whether it is a Lock without an error port.
    pub is_plain: bool,
    pub terms: Terms,
    pub concurrency: usize,
    pub chunk: Option<usize>,
    /// Whether `chunk` is the limit of a batch.
    pub is_in_batches: bool,
    pub window: Option<usize>,
    pub max_waiting: usize,
    pub max_held: Option<usize>,
    pub retry_delay: Duration,
    pub grace: Duration,
}

fn millis(random: &mut Rng) -> Duration {
    Duration::from_millis(random.u64(..60))
}

impl Plan {
    pub fn guard(random: &mut Rng) -> Self {
        let terms = if random.bool() { Terms::pick(random) } else { Terms::default() };
        Self { terms, ..Self::default() }
    }

    pub fn lock(random: &mut Rng, is_arrow: bool) -> Self {
        let feed = match random.u8(..4) {
            draw if is_arrow => Feed::Batches { keys_per_row: if draw == 0 { 2 } else { 1 } },
            0 => Feed::Partitions,
            _ => Feed::Records,
        };
        let is_pair = feed != Feed::Partitions && random.u8(..3) == 0;
        let is_plain = feed == Feed::Records && random.u8(..4) == 0;
        let has_chunks = !is_plain && (is_arrow || !is_pair) && random.bool();
        // A Lock without limits builds the backlogs that test the scheduler.
        let terms =
            if is_plain || random.u8(..4) == 0 { Terms::default() } else { Terms::pick(random) };
        Self {
            operator: if is_pair { Operator::Pair } else { Operator::Process },
            feed,
            is_plain,
            terms: Terms { is_on_store: !is_plain && random.u8(..3) == 0, ..terms },
            concurrency: if is_pair { 1 } else { random.usize(1..6).min(random.usize(1..6)) },
            chunk: has_chunks.then(|| random.usize(1..6)),
            is_in_batches: has_chunks && random.bool(),
            window: (!is_pair && random.u8(..3) == 0).then(|| random.usize(1..16)),
            max_waiting: random.usize(1..24),
            max_held: random.bool().then(|| random.usize(1..16)),
            retry_delay: if random.u8(..4) == 0 { Duration::ZERO } else { millis(random) },
            grace: millis(random),
        }
    }

    /// On a store, the check before an attempt finds that a lease of no length is over. The record
    /// then comes back unrun, but with its keys.
    pub fn skips_attempts(&self) -> bool {
        self.operator == Operator::Process
            && self.terms.is_on_store
            && self.terms.has_instant_lease()
    }

    pub fn is_batched(&self) -> bool {
        matches!(self.feed, Feed::Batches { .. })
    }
}
