//! A record's keys as hashes that are the same in every process, so that they can be stored.

use std::hash::{Hash, Hasher};

use ahash::AHashSet;
use fnv::FnvHasher;
use smallvec::SmallVec;

use crate::table::{Access, HashedKey};

/// One key of a record: its hash, with the lowest bit set if the record only reads it. Keys that
/// collide count as one, which causes repeats and never a skip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyHash(pub(crate) u64);

impl KeyHash {
    pub(crate) fn of<K: Hash>(key: &HashedKey<K>) -> Self {
        let mut hasher = FnvHasher::default();
        key.key.hash(&mut hasher);
        Self(hasher.finish() << 1 | u64::from(key.access == Access::Shared))
    }

    pub(crate) fn as_writer(self) -> Self {
        Self(self.0 & !1)
    }

    /// The uses of the same key that cannot run beside this one.
    pub(super) fn rivals(self) -> impl Iterator<Item = Self> {
        let reader = (self == self.as_writer()).then_some(Self(self.0 | 1));
        [self.as_writer()].into_iter().chain(reader)
    }
}

/// All the keys of a record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint(pub(crate) SmallVec<[KeyHash; 2]>);

impl Footprint {
    pub(crate) fn of<K: Hash>(keys: &[HashedKey<K>]) -> Self {
        Self(keys.iter().map(KeyHash::of).collect())
    }

    /// A hash of the record at `position`, whatever the order of its keys.
    pub(super) fn checksum(&self, position: u64) -> u32 {
        let keys = self.0.iter().fold(0, |sum: u64, key| sum.wrapping_add(mix(key.0)));
        mix(keys ^ mix(position)) as u32
    }
}

/// The finaliser of SplitMix64. Sums of FNV hashes alone would cancel out.
fn mix(mut bits: u64) -> u64 {
    bits = bits.wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The keys of some records, by which to tell whether a later record has to follow any of them.
#[derive(Default)]
pub(super) struct LaggingKeys(AHashSet<KeyHash>);

impl LaggingKeys {
    pub fn add(&mut self, record: &Footprint) {
        self.0.extend(&record.0);
    }

    pub fn block(&self, record: &Footprint) -> bool {
        record.0.iter().flat_map(|key| key.rivals()).any(|rival| self.0.contains(&rival))
    }
}
