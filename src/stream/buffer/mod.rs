//! The buffer: where a record is kept from when it is read until it starts or is handed back.
//!
//! A buffer reads the input and computes each record's keys, outside the set's mutex. It puts the
//! record in a numbered *slot*, and lists the slot and the keys as an *arrival*. From then on the
//! table and the scheduler know the record only by that number. When they have chosen some slots,
//! the buffer takes those records out and makes them into the *work* that a section is given: one
//! record, a `Vec` of them, or an Arrow batch.

mod input;
mod records;
#[cfg_attr(not(feature = "spill"), allow(dead_code))]
mod spill;

use std::task::{Context, Poll, Waker};

pub use input::{AllKeys, Input, Keys, Results, Unpartitioned};
pub use records::{Many, One, Records, Unit};
pub(crate) use spill::{Codec, Placement, Slots, Spill, SpillStatus};

use super::error::Cause;
use super::progress::{Origins, Tracker};
use super::scheduler::Label;
use crate::set::{Key, LockSet};
use crate::table::{HashedKey, HoldId, Reason, WaiterId, Waiting};

/// How much memory a buffer takes by default, as far as the size of its records is known.
pub(crate) const DEFAULT_MAX_BYTES: usize = 256 << 20;

pub(crate) const NO_CODEC: &str = "only a Lock with a backlog encodes its records";

/// Takes out the items that `stays` does not pick.
pub(super) fn split_off<T>(items: &mut Vec<T>, stays: &[bool]) -> Vec<T> {
    let mut stays = stays.iter();
    items.extract_if(.., |_| stays.next() == Some(&false)).collect()
}

/// Names a record in its buffer. It is the record's tag at the table.
pub type Slot = u32;

/// The records that have been read, and have yet to ask for their keys.
pub struct Arrivals<K> {
    /// Each record's slot, and where its keys end.
    pub(crate) records: Vec<(Slot, u32)>,
    pub(crate) keys: Vec<HashedKey<K>>,
    /// The labels of those that have one. They have lasting slots.
    pub(crate) labels: Vec<(Slot, Label)>,
}

impl<K> Arrivals<K> {
    /// The slot and keys of each record, from the one at `first` on.
    pub(crate) fn iter_from(&self, first: usize) -> impl Iterator<Item = (Slot, &[HashedKey<K>])> {
        let mut start = self.records[..first].last().map_or(0, |&(_, end)| end as usize);
        self.records[first..].iter().map(move |&(slot, end)| {
            (slot, &self.keys[std::mem::replace(&mut start, end as usize)..end as usize])
        })
    }

    /// A key function that panicked leaves the records before its own, and some of its keys.
    #[inline(always)]
    pub(crate) fn drop_stray_keys(&mut self) {
        self.keys.truncate(self.records.last().map_or(0, |&(_, end)| end as usize));
    }
}

impl<K> Default for Arrivals<K> {
    fn default() -> Self {
        Self { records: Vec::new(), keys: Vec::new(), labels: Vec::new() }
    }
}

/// Work that is to be handed back without its keys.
pub struct Returned<W> {
    pub(crate) work: W,
    pub(crate) cause: Cause,
    pub(crate) origins: Origins,
}

impl<W> Returned<W> {
    /// Whether someone else will run it: its partition's next owner, or the next start after a drain.
    pub(super) fn is_passed_on(&self) -> bool {
        let is_drained = matches!(self.cause, Cause::Lock(Reason::Drained));
        self.origins.is_revoked() || (is_drained && self.origins.are_kept())
    }
}

/// What a [`Lock`](crate::Lock) reads and buffers: typed [`Records`], or the rows of Arrow batches.
///
/// Use it as a bound. Its hidden items are the crate's own, and can change in any release.
///
/// ```
/// use std::time::Duration;
/// use lockset::Lock;
/// use lockset::stream::{Buffer, Cancelling, Mode};
///
/// fn with_our_limits<B: Buffer, M: Mode>(lock: Lock<B, M>) -> Lock<B, Cancelling> {
///     lock.max_waiting(10_000).lease(Duration::from_secs(30))
/// }
/// ```
pub trait Buffer {
    /// The key type of its set.
    type Key: Key;
    /// What one section is given, and what an [`Error`](crate::Error) hands back.
    type Work;
    /// The errors of its input.
    type InputError;

    /// Whether one read gives many records, and one section is given records of many keys.
    #[doc(hidden)]
    const IS_BATCHED: bool = false;

    /// Reads one item of the input into `arrivals`, and tells `tracker` of each record.
    #[doc(hidden)]
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        set: &LockSet<Self::Key>,
        arrivals: &mut Arrivals<Self::Key>,
        tracker: Option<&mut Tracker>,
    ) -> Poll<Option<Result<(), Self::InputError>>>;

    /// Gives a lasting slot to an arrival that does not start at once. The slot that it came with
    /// need only be good until [`tidy`](Self::tidy).
    #[doc(hidden)]
    #[inline]
    fn keep(&mut self, slot: Slot) -> Slot {
        slot
    }

    #[doc(hidden)]
    fn note_waiting(&mut self, slot: Slot, waiting: Waiting);

    /// Every lasting slot, with the place in the queues that it had, if any.
    #[doc(hidden)]
    fn slots(&self) -> impl Iterator<Item = (Slot, WaiterId)>;

    /// How many records it has.
    #[doc(hidden)]
    fn records(&self) -> usize;

    /// The size of one of them, without what it owns.
    #[doc(hidden)]
    const RECORD_SIZE: usize = 0;

    /// The memory that they keep alive, if that is known.
    #[doc(hidden)]
    #[inline]
    fn bytes(&self) -> usize {
        0
    }

    /// Only records of one family can be given to one section.
    #[doc(hidden)]
    #[inline]
    fn family(&self, _: Slot) -> u64 {
        0
    }

    /// Whether it may have records of more than one family.
    #[doc(hidden)]
    #[inline]
    fn is_mixed(&self) -> bool {
        false
    }

    /// Takes records out as one piece of work or, failing that, as one piece each. If their `holds`
    /// are given, it may change the order of both alike.
    #[doc(hidden)]
    #[allow(clippy::type_complexity)]
    fn take(
        &mut self,
        slots: &mut [Slot],
        holds: Option<&mut [HoldId]>,
    ) -> Result<Self::Work, (Vec<Self::Work>, Cause)>;

    /// Records that were read but have no keys.
    #[doc(hidden)]
    #[inline]
    fn next_keyless(&mut self) -> Option<Returned<Self::Work>> {
        None
    }

    /// Called when all that was chosen in a round has been taken.
    #[doc(hidden)]
    #[inline]
    fn tidy(&mut self) {}

    /// The record in a lasting slot as bytes, for a backlog, or why it has none.
    #[doc(hidden)]
    fn encode(&mut self, slot: Slot) -> Result<Vec<u8>, String>;

    /// Lists the record that `encode` made these bytes of as an arrival, with a lasting slot.
    #[doc(hidden)]
    fn decode(
        &mut self,
        bytes: &[u8],
        set: &LockSet<Self::Key>,
        arrivals: &mut Arrivals<Self::Key>,
    ) -> Result<Slot, String>;

    /// As [`Input::connect`].
    #[doc(hidden)]
    fn connect(&mut self, _: &Waker) -> bool {
        false
    }

    /// As [`Input::take_passing_error`].
    #[doc(hidden)]
    #[inline]
    fn take_passing_error(&mut self) -> Option<Self::InputError> {
        None
    }

    /// As [`Input::take_revocations`].
    #[doc(hidden)]
    #[inline]
    fn take_revocations(&mut self) -> bool {
        false
    }
}

/// A [`Buffer`] whose work can go downstream with its keys, as the first half of the pair.
#[diagnostic::on_unimplemented(
    message = "this Lock is not a stream: follow it with `process` or `try_process`",
    note = "only they can run chunks of typed records, or the records of a Kafka consumer"
)]
pub trait Pairable: Buffer {
    /// The work with its keys.
    type Locked;

    /// `tokens` are those of a store, one for each hold.
    #[doc(hidden)]
    fn lock(
        work: Self::Work,
        set: LockSet<Self::Key>,
        holds: &[HoldId],
        tokens: Option<Vec<u64>>,
    ) -> Self::Locked;
}
