//! What is committed for a partition: an offset, and a snapshot as its metadata.
//!
//! ```text
//! lockset1 u 3e7 f4240 1.9c1e 6d1c07be;3e8;f4251;9e3779b97f4a7c15
//! │                                    │   └─────┴ the fingerprint of the last record read
//! │                                    └ the offset that it was committed with
//! └ the snapshot
//! ```

use super::fingerprint::Fingerprint;
use crate::Snapshot;

/// A broker's `offset.metadata.max.bytes`, unless that has been changed.
pub(super) const METADATA_LIMIT: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Commit {
    pub offset: i64,
    /// What has finished beyond the offset. Its positions are offsets.
    pub beyond: Option<(Snapshot, Fingerprint)>,
}

impl Commit {
    /// Metadata that is another program's, is damaged, or was kept when someone moved the offset, is
    /// ignored.
    pub fn read(offset: i64, metadata: &str) -> Self {
        let parse = || {
            let [snapshot, with, last, hash] = metadata.split(';').collect::<Vec<_>>()[..] else {
                return None;
            };
            let [with, last] = [with, last].map(|it| i64::from_str_radix(it, 16).ok());
            let hash = u64::from_str_radix(hash, 16).ok()?;
            let fingerprint = Fingerprint { offset: last.filter(|last| *last >= offset)?, hash };
            snapshot.parse().ok().filter(|_| with == Some(offset)).zip(Some(fingerprint))
        };
        Self { offset, beyond: parse() }
    }

    /// As much of the snapshot as fits in `limit` bytes, or nothing if that would skip no record.
    pub fn metadata(&self, limit: usize) -> String {
        let Some((snapshot, last)) = &self.beyond else { return String::new() };
        let suffix = format!(";{:x};{:x};{:x}", self.offset, last.offset, last.hash);
        let snapshot = snapshot.clone().limited_to(limit.saturating_sub(suffix.len()));
        if lists_records(&snapshot) { format!("{snapshot}{suffix}") } else { String::new() }
    }
}

/// Whether it says more than its position does.
pub(super) fn lists_records(snapshot: &Snapshot) -> bool {
    snapshot.clone().limited_to(0) != *snapshot
}
