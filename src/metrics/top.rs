//! The few items of highest rank that a scan finds.

/// The `N` items of highest rank, no two with one id. An item is described only if it is still
/// here at the end of the step that found it, since that copies its key.
pub(super) struct Top<R, F, D, const N: usize> {
    listed: Vec<Ranked<R, F, D>>,
    /// Kept until the survey ends, since a key's destructor must not run under the set's mutex.
    displaced: Vec<D>,
}

struct Ranked<R, F, D> {
    rank: R,
    id: u64,
    found: F,
    described: Option<D>,
}

impl<R: Copy + Ord, F, D, const N: usize> Top<R, F, D, N> {
    pub fn new() -> Self {
        Self { listed: Vec::new(), displaced: Vec::new() }
    }

    #[inline]
    pub fn offer(&mut self, rank: R, id: u64, found: F) {
        if self.listed.get(N - 1).is_some_and(|last| rank <= last.rank)
            || self.listed.iter().any(|item| item.id == id)
        {
            return;
        }
        let position = self.listed.partition_point(|item| item.rank >= rank);
        self.listed.insert(position, Ranked { rank, id, found, described: None });
        if self.listed.len() > N {
            self.displaced.extend(self.listed.pop().and_then(|last| last.described));
        }
    }

    pub fn describe(&mut self, describe: impl Fn(&F) -> D) {
        for item in &mut self.listed {
            item.described.get_or_insert_with(|| describe(&item.found));
        }
    }

    /// Each item with its id, from the highest rank down.
    pub fn into_list(self) -> Vec<(u64, D)> {
        self.listed.into_iter().filter_map(|item| Some((item.id, item.described?))).collect()
    }
}
