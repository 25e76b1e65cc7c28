//! How much an operator does before it lets the executor run other tasks.

const STEPS: usize = 1024;

pub(in crate::stream) struct Budget {
    left: usize,
    /// Whether a section has been polled since the operator last returned `Pending`.
    has_polled: bool,
}

impl Budget {
    pub fn new() -> Self {
        Self { left: STEPS, has_polled: false }
    }

    #[inline(always)]
    pub fn spend(&mut self, steps: usize) {
        self.left = self.left.saturating_sub(steps);
    }

    #[inline(always)]
    pub fn is_spent(&self) -> bool {
        self.left == 0
    }

    /// Tokio refuses every operation once the task's own budget is spent, so a section that was
    /// polled then would lose its turn. One is polled anyway after each yield, since under a nested
    /// executor that budget never comes back.
    #[inline(always)]
    pub fn allows_a_poll(&mut self) -> bool {
        let is_allowed = !std::mem::replace(&mut self.has_polled, true)
            || tokio::task::coop::has_budget_remaining();
        self.spend(if is_allowed { 1 } else { STEPS });
        is_allowed
    }
}
