//! Postings, and a generated bank's worth of them.

/// A credit or a debit. Money is in cents.
#[derive(Clone, Copy)]
pub struct Posting {
    /// Its place in the bank's order, from 0.
    pub index: usize,
    pub account: u64,
    /// Negative for a debit.
    pub amount: i64,
    /// The account's balance afterwards, if the bank has stated it.
    pub stated_balance: Option<i64>,
}

impl Posting {
    pub fn is_credit(&self) -> bool {
        self.amount >= 0
    }
}

/// The same bank every time. As in a real one, a few accounts are far busier than the rest.
pub fn generate() -> Vec<Posting> {
    let mut random = fastrand::Rng::with_seed(1993);
    let posting = |index| Posting {
        index,
        account: (random.f64().powi(2) * 5_000.0) as u64,
        amount: random.i64(-40_000..50_000),
        stated_balance: None,
    };
    (0..40_000).map(posting).collect()
}
