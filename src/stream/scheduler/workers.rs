//! Which workers are busy.

/// Numbers a running job. It is the tag of the job's holds at the table.
pub type WorkerId = u32;

pub(in crate::stream) struct Workers {
    limit: usize,
    busy: usize,
    /// Those that have been used before and are free. Ids are made only as they are needed.
    idle: Vec<WorkerId>,
    /// For each id, whether its job is a retry.
    is_retrying: Vec<bool>,
    retrying: usize,
}

impl Workers {
    pub fn new(limit: usize) -> Self {
        // Half of `usize` is as good as no limit, and leaves room for the scheduler's sums.
        let limit = limit.min(usize::MAX / 2);
        Self { limit, busy: 0, idle: Vec::new(), is_retrying: Vec::new(), retrying: 0 }
    }

    #[inline(always)]
    pub fn limit(&self) -> usize {
        self.limit
    }

    #[inline(always)]
    pub fn busy(&self) -> usize {
        self.busy
    }

    #[inline(always)]
    pub fn free(&self) -> usize {
        self.limit - self.busy
    }

    #[inline(always)]
    pub fn retrying(&self) -> usize {
        self.retrying
    }

    /// The id that `take` gives next.
    #[inline(always)]
    pub fn next_id(&self) -> WorkerId {
        self.idle.last().copied().unwrap_or(self.busy as WorkerId)
    }

    #[inline(always)]
    pub(super) fn take(&mut self, is_retry: bool) -> WorkerId {
        let id = self.idle.pop().unwrap_or(self.busy as WorkerId);
        self.busy += 1;
        if is_retry {
            self.is_retrying.resize(self.is_retrying.len().max(id as usize + 1), false);
            self.is_retrying[id as usize] = true;
            self.retrying += 1;
        }
        id
    }

    #[inline(always)]
    pub fn give_back(&mut self, id: WorkerId) {
        self.busy -= 1;
        self.idle.push(id);
        if self.retrying > 0 && self.is_retrying.get_mut(id as usize).is_some_and(std::mem::take) {
            self.retrying -= 1;
        }
    }
}
