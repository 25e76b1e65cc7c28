//! The resource that the locks protect. It knows nothing of them but their tokens.

pub const ACCOUNTS: usize = 6;

#[derive(Clone, Copy)]
pub struct Transfer {
    pub from: usize,
    pub to: usize,
    pub amount: i64,
}

impl Transfer {
    pub fn number(number: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(number as u64);
        let from = random.usize(..ACCOUNTS);
        Self {
            from,
            to: (from + random.usize(1..ACCOUNTS)) % ACCOUNTS,
            amount: random.i64(1..1000),
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    pub balances: [i64; ACCOUNTS],
    highest_tokens: [u64; ACCOUNTS],
    pub posted: usize,
    pub refused_writes: usize,
}

impl Ledger {
    pub fn is_stale(&self, Transfer { from, to, .. }: Transfer, token: u64) -> bool {
        token < self.highest_tokens[from].max(self.highest_tokens[to])
    }

    /// A read records its token too, or a stale write could land between it and its own write.
    pub fn read(&mut self, transfer: Transfer, token: u64) -> Option<[i64; 2]> {
        (!self.is_stale(transfer, token)).then(|| {
            [transfer.from, transfer.to].map(|account| {
                self.highest_tokens[account] = token;
                self.balances[account]
            })
        })
    }

    pub fn write(&mut self, transfer: Transfer, token: u64, [from, to]: [i64; 2]) -> bool {
        if self.read(transfer, token).is_none() {
            self.refused_writes += 1;
            return false;
        }
        (self.balances[transfer.from], self.balances[transfer.to]) = (from, to);
        self.posted += 1;
        true
    }
}
