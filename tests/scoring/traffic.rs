//! Random arrivals on a population of keys. Times are in seconds.

use fastrand::Rng;

use crate::workload::WINDOW;

const LOWEST_RATE: f64 = 2.0;

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub at: f64,
    pub key: usize,
    pub hold_ms: u64,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Finishes,
    Hangs,
    /// Its first attempt fails before doing anything, and is retried at once.
    FailsAtOnce,
    /// This many attempts fail.
    Fails(u32),
    FailsAndIsDropped,
    RepliesTwice,
    RepliesWithWrongKey,
}

pub struct Random(pub Rng);

impl Random {
    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.0.f64()
    }

    /// Uniform in the logarithm.
    pub fn spread(&mut self, low: f64, high: f64) -> f64 {
        self.between(low.ln(), high.ln()).exp()
    }

    fn exponential(&mut self) -> f64 {
        -(1.0 - self.0.f64()).ln()
    }
}

pub struct Traffic {
    pub random: Random,
    pub rate: f64,
    /// `None` if they are all distinct.
    pub keys: Option<usize>,
    /// For each key, the share of the arrivals that are on it or on a busier one.
    shares_so_far: Vec<f64>,
    pub hold: f64,
    /// Holds are constant at 0 and exponential at 1.
    hold_spread: f64,
    pub records: Vec<Record>,
}

impl Traffic {
    /// No key is held for more than 70% of the time.
    pub fn new(seed: u64, highest_rate: f64, has_few_keys: bool) -> Self {
        let mut random = Random(Rng::with_seed(seed));
        let rate = random.spread(LOWEST_RATE, highest_rate);
        let keys = match has_few_keys {
            true => Some(random.spread(12.0, 40.0).min(rate.max(12.0)) as usize),
            false => (random.0.u8(..3) > 0).then(|| random.spread(10.0, 100_000.0) as usize),
        };
        let skew = if has_few_keys || random.0.bool() { 0.0 } else { random.between(0.0, 1.2) };
        let weights = || (1..=keys.unwrap_or(0)).map(|rank| (rank as f64).powf(-skew));
        let total: f64 = weights().sum();
        let so_far =
            weights().scan(0.0, |sum, weight| Some(*sum + weight).inspect(|it| *sum = *it));
        let mut traffic = Self {
            rate,
            keys,
            shares_so_far: so_far.map(|sum| sum / total).collect(),
            hold: 0.0,
            hold_spread: random.0.f64(),
            records: Vec::new(),
            random,
        };
        let longest = traffic.random.between(0.3, 0.7) / traffic.busiest_key_rate();
        let usual = if has_few_keys { 0.6 } else { traffic.random.spread(0.02, 0.6) };
        traffic.hold = usual.min(longest);
        if has_few_keys {
            // With longer holds than this, a key that is 90% busy would really stall now and then.
            traffic.rate = rate.max(0.9 / 0.6 / traffic.shares_so_far[0]);
            traffic.hold = traffic.hold.min(0.7 / traffic.busiest_key_rate());
        }
        traffic
    }

    pub fn busiest_key_rate(&self) -> f64 {
        self.rate * self.shares_so_far.first().unwrap_or(&0.0)
    }

    /// The mean of the waiting records (Pollaczek-Khinchine), plus three standard deviations.
    pub fn usual_peak(&self) -> f64 {
        let variability = (1.0 + self.hold_spread.powi(2)) / 2.0;
        let before = [0.0].iter().chain(&self.shares_so_far);
        let loads =
            self.shares_so_far.iter().zip(before).map(|(a, b)| (a - b) * self.rate * self.hold);
        let means = loads.map(|load| variability * load * load / (1.0 - load));
        let variance: f64 = means.clone().map(|mean| mean * (mean + 2.0)).sum();
        means.sum::<f64>() + 3.0 * variance.sqrt()
    }

    fn pick_key(&mut self) -> usize {
        let share = self.random.0.f64();
        let key = self.shares_so_far.partition_point(|&so_far| so_far < share);
        if self.keys.is_some() { key } else { self.records.len() }
    }

    fn push(&mut self, at: f64, key: usize, fate: Fate) {
        // The cut keeps a healthy hold from being a real stall.
        let random = self.random.exponential().min(8.0);
        let hold = self.hold * (1.0 + self.hold_spread * (random - 1.0));
        // Tokio's timers count milliseconds, and rounding by chance keeps the mean.
        let hold_ms = (hold * 1e3 + self.random.0.f64()) as u64;
        self.records.push(Record { at, key, hold_ms, fate });
    }

    fn poisson(&mut self, rate: f64, from: f64, to: f64) -> Vec<f64> {
        let next = |at: &f64| Some(at + self.random.exponential() / rate).filter(|at| *at < to);
        std::iter::successors(Some(from), next).skip(1).collect()
    }

    /// Arrivals on the whole population, at `factor` times the healthy rate.
    pub fn arrive(&mut self, factor: f64, from: f64, to: f64) {
        for at in self.poisson(factor * self.rate, from, to) {
            let key = self.pick_key();
            self.push(at, key, Fate::Finishes);
        }
    }

    pub fn arrive_on(&mut self, key: usize, rate: f64, from: f64, to: f64) {
        for at in self.poisson(rate, from, to) {
            self.push(at, key, Fate::Finishes);
        }
    }

    /// A record that never finishes, and some behind it.
    pub fn hang(&mut self, key: usize, at: f64, waiters: u32) {
        self.push(at, key, Fate::Hangs);
        (1..=waiters).for_each(|nth| self.push(at + f64::from(nth), key, Fate::Finishes));
    }

    /// Bursts that the spare workers take up to half a window over, each once the one before has had
    /// time to drain. Returns their size.
    pub fn bursts(&mut self, workers: usize, mut at: f64, to: f64) -> f64 {
        let spare = workers as f64 / self.hold - self.rate;
        let size = (spare * self.random.between(0.1, 0.5) * WINDOW).min(self.rate * 2.0 * WINDOW);
        let on_busiest = self.busiest_key_rate() * self.hold;
        let drains_in = (size / spare).max(size / self.rate * on_busiest / (1.0 - on_busiest));
        while at < to {
            let length = if self.random.0.bool() { 0.0 } else { self.random.between(0.0, WINDOW) };
            for _ in 0..size as usize {
                let (offset, key) = (self.random.between(0.0, length), self.pick_key());
                self.push(at + offset, key, Fate::Finishes);
            }
            at += length + drains_in.max(WINDOW) * self.random.between(1.5, 3.0);
        }
        size
    }

    pub fn into_records(mut self) -> Vec<Record> {
        self.records.sort_by(|a, b| a.at.total_cmp(&b.at));
        self.records
    }
}
