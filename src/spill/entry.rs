//! One record as it is stored. A page is a MessagePack array of these, each an array of its fields.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// Names a run in the file. It is unique over every start.
pub(super) type RunNumber = u64;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    /// The run that it is in, which its page's row has.
    #[serde(skip)]
    pub run: RunNumber,
    /// Its place in the order of arrival, over every start.
    pub number: u64,
    /// The hashes of its keys, by which it holds those even if it no longer decodes.
    pub keys: SmallVec<[u64; 2]>,
    /// It is of use only to the Lock that wrote it.
    pub origin: Option<StoredOrigin>,
    /// Empty if the record could not be encoded, and is in memory.
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct StoredOrigin {
    pub sequence: u64,
    pub position: Option<StoredPosition>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct StoredPosition {
    /// Which of its run's anchors stands for it.
    pub anchor: u32,
    pub position: u64,
    pub checksum_before: u32,
}

impl Entry {
    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.bytes.capacity()
    }
}
