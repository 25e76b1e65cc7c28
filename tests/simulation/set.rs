//! The set that a seed's actors share, of typed keys or of Arrow rows.

#[cfg(feature = "arrow")]
use lockset::arrow::{BatchLockSet, KeyValue};
use lockset::{Forced, LockSet, Metrics, Place};

#[cfg(feature = "arrow")]
use crate::batches;
use crate::outages::WINDOW;
use crate::request::KEYS;

pub enum Set {
    Typed(LockSet<u8>),
    /// With the value of each key.
    #[cfg(feature = "arrow")]
    Arrow(BatchLockSet, Vec<KeyValue>),
}

/// One key of a hold.
pub struct Holder {
    pub token: u64,
    /// A Lock is named for its actor, and a guard is not.
    pub actor: Option<usize>,
    pub place: Place,
}

fn without_keys<K>(holders: Vec<lockset::Holder<K>>) -> Vec<Holder> {
    let without_key = |lockset::Holder { token, lock, place, .. }| Holder {
        token,
        actor: lock.parse().ok(),
        place,
    };
    holders.into_iter().map(without_key).collect()
}

fn text_if_stable<K: std::fmt::Debug>(report: lockset::Report<K>) -> Option<String> {
    report.verdict.is_stable().then(|| format!("{report}\n{:#?}", report.oldest))
}

impl Set {
    /// Without the feature, every set is typed.
    pub fn new(is_arrow: bool) -> Self {
        match is_arrow {
            #[cfg(feature = "arrow")]
            true => batches::new_set(),
            _ => Self::Typed(
                LockSet::new("simulated")
                    .allow_local_holds()
                    .with_window(WINDOW)
                    .with_stall_after(WINDOW),
            ),
        }
    }

    pub fn typed(&self) -> Option<&LockSet<u8>> {
        match self {
            Self::Typed(set) => Some(set),
            #[cfg(feature = "arrow")]
            Self::Arrow(..) => None,
        }
    }

    pub fn metrics(&self) -> Metrics {
        match self {
            Self::Typed(set) => set.metrics(),
            #[cfg(feature = "arrow")]
            Self::Arrow(set, _) => set.metrics(),
        }
    }

    /// For so few keys, asking after each is far quicker than a scan of the set.
    /// The report as text, if its verdict is stable.
    pub fn stable_report(&self) -> Option<String> {
        match self {
            Self::Typed(set) => text_if_stable(set.report()),
            #[cfg(feature = "arrow")]
            Self::Arrow(set, _) => text_if_stable(set.report()),
        }
    }

    pub fn holders(&self) -> Vec<Holder> {
        (0..KEYS).flat_map(|key| self.holders_of(key)).collect()
    }

    pub fn holders_of(&self, key: u8) -> Vec<Holder> {
        match self {
            Self::Typed(set) => without_keys(set.check(&key).holders),
            #[cfg(feature = "arrow")]
            Self::Arrow(set, keys) => without_keys(set.check(&keys[key as usize]).holders),
        }
    }

    pub fn force(&self, key: u8, token: Option<u64>) -> Forced {
        match self {
            Self::Typed(set) => set.force_release(&key, token),
            #[cfg(feature = "arrow")]
            Self::Arrow(set, keys) => set.force_release(&keys[key as usize], token),
        }
    }

    pub fn unlock(&self, key: u8, token: u64) -> bool {
        match self {
            Self::Typed(set) => set.unlock(&key, token),
            #[cfg(feature = "arrow")]
            Self::Arrow(set, _) => batches::unlock_by_token(set, key, token),
        }
    }
}
