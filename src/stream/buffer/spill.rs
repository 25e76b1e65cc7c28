//! Where a backlog on disk joins a Lock. `src/spill` has the one implementation.

use super::{Arrivals, Buffer, Slot};
use crate::metrics::Bytes;
use crate::set::{LockSet, TableAccess};
use crate::stream::error::Outage;
use crate::stream::intake::SpillHost;
use crate::stream::progress::Origins;
use crate::table::{Claim, ClientId, Reason, Table, Waiting};

/// Turns records into bytes and back. An encoding is never empty.
pub trait Codec<T>: Send {
    /// The error says why.
    fn encode(&mut self, record: &T) -> Result<Vec<u8>, String>;

    /// The error says why.
    fn decode(&mut self, bytes: &[u8]) -> Result<T, String>;
}

/// What a [`Spill`] needs of a [`Buffer`], without its type.
pub(crate) trait Slots<K> {
    fn encode(&mut self, slot: Slot) -> Result<Vec<u8>, String>;
    fn decode(
        &mut self,
        bytes: &[u8],
        set: &LockSet<K>,
        to: &mut Arrivals<K>,
    ) -> Result<Slot, String>;
    fn note_waiting(&mut self, slot: Slot, waiting: Waiting);
    fn discard(&mut self, slot: Slot);
}

impl<B: Buffer> Slots<B::Key> for B {
    fn encode(&mut self, slot: Slot) -> Result<Vec<u8>, String> {
        Buffer::encode(self, slot)
    }

    fn decode(
        &mut self,
        bytes: &[u8],
        set: &LockSet<B::Key>,
        to: &mut Arrivals<B::Key>,
    ) -> Result<Slot, String> {
        Buffer::decode(self, bytes, set, to)
    }

    fn note_waiting(&mut self, slot: Slot, waiting: Waiting) {
        Buffer::note_waiting(self, slot, waiting);
    }

    fn discard(&mut self, slot: Slot) {
        drop(self.take(&mut [slot], None));
    }
}

/// Where an arrival goes.
pub(crate) enum Placement {
    /// To the table, as usual.
    Memory,
    /// Into a run, which has taken its claim.
    Disk,
}

/// What a Lock has to know of its backlog between two calls.
#[derive(Clone, Copy, Default)]
pub(crate) struct SpillStatus {
    /// Whether anything is on disk or on its way there or back, or has yet to come out.
    pub has_records: bool,
    /// Whether it keeps records beyond the process, and so has to see each as it arrives.
    pub is_lasting: bool,
    /// Whether [`place`](Spill::place) has to see the records whose keys are free too.
    pub sees_every_request: bool,
    /// Whether it has records from an earlier start, which go before the input's.
    pub has_stored: bool,
    /// Whether it has an outage or a record that does not decode to report.
    pub has_errors: bool,
    /// Whether it cannot take more records for now.
    pub is_full: bool,
    /// Whether its last write or read failed.
    pub is_failing: bool,
    /// While it hands back what a drain has left, the lowest sequence number that may still come.
    pub returning_from: Option<u64>,
    pub disk: Bytes,
}

/// Keeps the far ends of long queues on disk. A round calls `refill` and the four after it in order.
pub(crate) trait Spill<K>: Send {
    fn open(&mut self, client: ClientId);

    /// Brings records back for the runs that are due, if it `may_read`.
    fn refill(&mut self, host: &mut SpillHost<'_, K>, may_read: bool);

    /// Reads up to `wanted` records from an earlier start into the arrivals, and says how many.
    fn read_stored(&mut self, host: &mut SpillHost<'_, K>, wanted: usize) -> usize;

    fn note_arrivals(&mut self, arrivals: &Arrivals<K>);

    /// Decides where a request goes, under the mutex. The buffer has room for `capacity` records.
    fn place(
        &mut self,
        table: &mut Table<K>,
        slot: Slot,
        claims: &[Claim],
        capacity: usize,
    ) -> Placement;

    /// Moves to disk what has been placed there.
    fn store(&mut self, host: &mut SpillHost<'_, K>);

    /// Follows [`Event::RunDue`](crate::table::Event), under the mutex, and says whether the run
    /// is still there.
    fn note_due(&mut self, tag: u32) -> bool;

    /// Drops the records of partitions that have been revoked.
    fn forget_revoked(&mut self, host: &mut SpillHost<'_, K>);

    /// Takes every run out of the table. With a `reason`, what is not kept is then handed back.
    /// Returns the slots of the records in them that never left memory.
    fn withdraw(&mut self, table: &mut TableAccess<'_, K>, reason: Option<Reason>) -> Vec<Slot>;

    /// The error for the next record that does not decode.
    fn next_undecodable(&mut self) -> Option<(Outage, Origins)>;

    /// A failure of the disk that the Lock has yet to report.
    fn take_outage(&mut self) -> Option<Outage>;

    /// Whether all that has to be stored is, at the end of the stream. If not, the Lock is woken.
    fn poll_flush(&mut self) -> bool;

    fn status(&self) -> SpillStatus;
}
