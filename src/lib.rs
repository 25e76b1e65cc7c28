#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

#[cfg(feature = "arrow")]
pub mod arrow;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(all(test, lockset_loom))]
mod loom_tests;
mod metrics;
mod set;
#[cfg(feature = "spill")]
pub mod spill;
#[cfg(feature = "_store")]
pub mod store;
pub mod stream;
mod table;

pub use backon;

pub use self::metrics::{
    Blockage, CheckpointBlockage, Finding, Holder, KeyState, Lag, Metrics, Percentiles, Place,
    Queue, Report, Throttle, Verdict,
};
pub use self::set::{Acquire, Enqueued, Guard, Key, LockSet, Lost, OwnedGuard};
pub use self::stream::{
    AfterFailure, Attempt, Checkpoint, Error, HandedBack, Lock, LockStreamExt, Locked, Process,
    Quota, Retry, Snapshot, SnapshotError, Spawned,
};
pub use self::table::{Forced, Reason};

/// Where the store and Kafka join the core, for the simulation's fakes of them. It is not part of
/// the API, and can change in any release.
#[doc(hidden)]
pub mod internals {
    pub use crate::set::SecondHold;
    #[cfg(feature = "spill")]
    pub use crate::spill::manual::ManualDisk;
    pub use crate::stream::error::Outage;
    pub use crate::stream::progress::Partition;
    pub use crate::stream::scheduler::second_grant::{Granter, Reply};
    use crate::stream::{AllKeys, Cancelling, Input, Records};
    use crate::{Key, Lock, LockSet};

    /// A Lock on an input that is not a stream, as a Kafka consumer is not.
    #[track_caller]
    pub fn lock_input<I: Input, K: Key, F: FnMut(&I::Record) -> Vec<K>>(
        input: I,
        set: &LockSet<K>,
        keys: F,
    ) -> Lock<Records<I, K, AllKeys<F>>, Cancelling> {
        Lock::new(Records::new(input, AllKeys(keys)), set)
    }
}

/// Passes on a limit that is not 0. With a limit of 0 nothing could ever move.
#[track_caller]
fn nonzero(name: &str, limit: usize) -> usize {
    assert!(limit > 0, "`{name}` must be at least 1");
    limit
}

/// The manual's examples run as doctests. The pages that are not here are included by their own
/// modules, and `tests/manual.rs` checks that none is left out.
#[cfg(doctest)]
mod manual {
    #[cfg(feature = "arrow")]
    #[doc = include_str!("../docs/arrow.md")]
    struct Arrow;
    #[cfg(feature = "sql")]
    #[doc = include_str!("../docs/expressions.md")]
    struct Expressions;
    #[cfg(feature = "spill")]
    #[doc = include_str!("../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../docs/options.md")]
    struct Options;
    #[cfg(all(feature = "spill", feature = "sqlite"))]
    #[doc = include_str!("../docs/recipes.md")]
    struct Recipes;
    #[doc = include_str!("../docs/scheduling.md")]
    struct Scheduling;
}
