//! The buffer of typed records.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use ahash::AHashMap;

use super::{Arrivals, Buffer, Codec, Input, Keys, NO_CODEC, Pairable, Slot, Unpartitioned};
use crate::set::{Guard, Key, LockSet};
use crate::stream::Locked;
use crate::stream::error::Cause;
use crate::stream::progress::{Tracker, Unkeyed};
use crate::stream::scheduler::{Label, Quota};
use crate::table::{Access, HashedKey, HoldId, Pool, Shrink, WaiterId, Waiting};

/// The records that an empty buffer keeps room for.
const RESERVE: usize = 4096;

/// How many typed records a section is given: [`One`] or [`Many`].
pub trait Unit {
    /// What that makes of records `T`.
    type Of<T>;

    #[doc(hidden)]
    fn gather<T>(slots: &[Slot], take: impl FnMut(Slot) -> T) -> Self::Of<T>;
}

/// A section is given one record.
#[derive(Debug)]
pub enum One {}

/// A section is given a `Vec` of records, after [`in_chunks`](crate::Lock::in_chunks) or
/// [`in_batches`](crate::Lock::in_batches).
#[derive(Debug)]
pub enum Many {}

impl Unit for One {
    type Of<T> = T;

    #[inline(always)]
    fn gather<T>(slots: &[Slot], mut take: impl FnMut(Slot) -> T) -> T {
        take(slots[0])
    }
}

impl Unit for Many {
    type Of<T> = Vec<T>;

    fn gather<T>(slots: &[Slot], take: impl FnMut(Slot) -> T) -> Vec<T> {
        slots.iter().copied().map(take).collect()
    }
}

/// With the record first, it is copied in and out at the offsets that it was written at. The pool
/// marks a vacant slot in the `Option`, so a record costs only that much more.
#[repr(C)]
struct Kept<T> {
    record: T,
    waiter: Option<WaiterId>,
}

type IsShared<T, K> = Box<dyn FnMut(&T, &K) -> bool + Send>;
type Read<T, V> = Option<Box<dyn FnMut(&T) -> V + Send>>;

/// The functions by which options read a record, other than for its keys and its position.
pub(in crate::stream) struct Measures<T> {
    pub size: Read<T, usize>,
    pub group: Read<T, u64>,
    pub quota: Read<T, Option<Quota>>,
}

/// The [`Buffer`] of a Lock on the records of input `I`, with keys `K` from the function `F`.
pub struct Records<I: Input, K, F, U = One> {
    pub(crate) input: Pin<Box<I>>,
    keys: F,
    pub(in crate::stream) is_shared: Option<IsShared<I::Record, K>>,
    pub(in crate::stream) position: Read<I::Record, u64>,
    pub(crate) codec: Option<Box<dyn Codec<I::Record>>>,
    measures: Option<Box<Measures<I::Record>>>,
    /// The size of each record, as it was when that was read, and their sum.
    sizes: (AHashMap<Slot, usize>, usize),
    kept: Pool<Kept<I::Record>>,
    unit: PhantomData<fn() -> U>,
}

impl<I: Input, K, F> Records<I, K, F> {
    pub(crate) fn new(input: I, keys: F) -> Self {
        let (input, kept) = (Box::pin(input), Pool::with_reserve(RESERVE));
        let (is_shared, position, codec, measures, sizes) = Default::default();
        Self { input, keys, is_shared, position, codec, measures, sizes, kept, unit: PhantomData }
    }

    pub(in crate::stream) fn into_many(self) -> Records<I, K, F, Many> {
        let Self { input, keys, is_shared, position, codec, measures, sizes, kept, .. } = self;
        Records {
            input,
            keys,
            is_shared,
            position,
            codec,
            measures,
            sizes,
            kept,
            unit: PhantomData,
        }
    }
}

impl<I: Input, K, F, U> Records<I, K, F, U> {
    pub(in crate::stream) fn measures(&mut self) -> &mut Measures<I::Record> {
        self.measures
            .get_or_insert_with(|| Box::new(Measures { size: None, group: None, quota: None }))
    }

    /// Measures the record that is about to be kept.
    #[inline(never)]
    fn measure(&mut self, record: &I::Record, arrivals: &mut Arrivals<K>) {
        let Measures { size, group, quota } = self.measures();
        let size = size.as_mut().map(|size| size(record));
        let group = group.as_mut().map(|group| group(record));
        let quota = quota.as_mut().and_then(|quota| quota(record));
        let slot = self.kept.next_id();
        if group.is_some() || quota.is_some() {
            arrivals.labels.push((slot, Label::new(group.unwrap_or_default(), quota)));
        }
        // A sum that cannot overflow is exact when the records leave again.
        if let Some(size) = size.map(|size| size.min(usize::MAX - self.sizes.1)) {
            self.sizes.0.insert(slot, size);
            self.sizes.1 += size;
        }
    }

    #[inline(never)]
    fn forget_sizes(&mut self, slots: &[Slot]) {
        self.sizes.1 -= slots.iter().filter_map(|slot| self.sizes.0.remove(slot)).sum::<usize>();
        self.sizes.0.shrink_if_sparse();
    }
}

impl<I: Input, K: Key, F: Keys<I::Record, K>, U> Records<I, K, F, U> {
    #[inline(always)]
    fn compute_keys(&mut self, record: &I::Record, set: &LockSet<K>, arrivals: &mut Arrivals<K>) {
        self.keys.for_each(record, |key| {
            let is_shared =
                self.is_shared.as_mut().is_some_and(|is_shared| is_shared(record, &key));
            arrivals.keys.push(HashedKey { access: Access::shared_if(is_shared), ..set.hash(key) });
        });
    }

    /// Keeps the record whose keys have just been computed.
    #[inline(always)]
    fn arrive(&mut self, record: I::Record, arrivals: &mut Arrivals<K>) -> Slot {
        if self.measures.is_some() {
            self.measure(&record, arrivals);
        }
        let slot = self.kept.insert(Kept { record, waiter: None });
        arrivals.records.push((slot, arrivals.keys.len() as u32));
        slot
    }
}

impl<I: Input, K: Key, F: Keys<I::Record, K>, U: Unit> Buffer for Records<I, K, F, U> {
    type Key = K;
    type Work = U::Of<I::Record>;
    type InputError = I::Error;
    const RECORD_SIZE: usize = size_of::<I::Record>();

    #[inline(always)]
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        set: &LockSet<K>,
        arrivals: &mut Arrivals<K>,
        tracker: Option<&mut Tracker>,
    ) -> Poll<Option<Result<(), I::Error>>> {
        let record = match self.input.as_mut().poll_record(cx) {
            Poll::Ready(Some(Ok(record))) => record,
            other => return other.map_ok(drop),
        };
        let position = tracker.as_ref().and_then(|tracker| match I::partition_of(&record) {
            Some((partition, position)) => Some(Unkeyed::new(partition, position)),
            None => tracker.at(self.position.as_mut()?(&record)),
        });
        let first_key = arrivals.keys.len();
        self.compute_keys(&record, set, arrivals);
        let origin = match tracker {
            Some(tracker) => match tracker.begin(position, &arrivals.keys[first_key..]) {
                Some(origin) => Some((tracker, origin)),
                None => {
                    arrivals.drop_stray_keys();
                    return Poll::Ready(Some(Ok(())));
                }
            },
            None => None,
        };
        let slot = self.arrive(record, arrivals);
        if let Some((tracker, origin)) = origin {
            tracker.store(slot, origin);
        }
        Poll::Ready(Some(Ok(())))
    }

    #[inline]
    fn note_waiting(&mut self, slot: Slot, waiting: Waiting) {
        self.kept[slot].waiter = Some(waiting.waiter);
    }

    fn slots(&self) -> impl Iterator<Item = (Slot, WaiterId)> {
        self.kept.iter().map(|(slot, kept)| (slot, kept.waiter.unwrap_or(WaiterId::NONE)))
    }

    #[inline]
    fn records(&self) -> usize {
        self.kept.len()
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.sizes.1
    }

    #[inline(always)]
    fn take(
        &mut self,
        slots: &mut [Slot],
        _: Option<&mut [HoldId]>,
    ) -> Result<Self::Work, (Vec<Self::Work>, Cause)> {
        if self.measures.is_some() {
            self.forget_sizes(slots);
        }
        Ok(U::gather(slots, |slot| self.kept.remove(slot).record))
    }

    fn encode(&mut self, slot: Slot) -> Result<Vec<u8>, String> {
        self.codec.as_mut().expect(NO_CODEC).encode(&self.kept[slot].record)
    }

    fn decode(
        &mut self,
        bytes: &[u8],
        set: &LockSet<K>,
        arrivals: &mut Arrivals<K>,
    ) -> Result<Slot, String> {
        let record = self.codec.as_mut().expect(NO_CODEC).decode(bytes)?;
        self.compute_keys(&record, set, arrivals);
        Ok(self.arrive(record, arrivals))
    }

    fn connect(&mut self, waker: &Waker) -> bool {
        I::connect(&self.input, waker)
    }

    #[inline]
    fn take_revocations(&mut self) -> bool {
        I::take_revocations(&self.input)
    }

    #[inline]
    fn take_passing_error(&mut self) -> Option<I::Error> {
        I::take_passing_error(&self.input)
    }
}

impl<I: Unpartitioned, K: Key, F: Keys<I::Record, K>> Pairable for Records<I, K, F> {
    type Locked = Locked<I::Record, K>;

    #[inline(always)]
    fn lock(
        record: I::Record,
        set: LockSet<K>,
        holds: &[HoldId],
        tokens: Option<Vec<u64>>,
    ) -> Self::Locked {
        let token = tokens.map_or(holds[0].serial(), |tokens| tokens[0]);
        Locked::new(record, Guard::new(Cow::Owned(set), holds[0]).with_token(token))
    }
}
