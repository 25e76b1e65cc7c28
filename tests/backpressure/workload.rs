//! Seeded workloads whose right verdict follows from their parameters, by queueing theory.
//!
//! Each key is a queue with one server. Its load is its arrival rate times the mean hold, and its
//! queue grows at the rate by which its arrivals exceed one a hold. Times are in seconds.

use fastrand::Rng;

/// The default window and stall limit of a set.
pub const WINDOW: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Calm,
    NinetyPercent,
    Bursty,
    Overloaded,
    HotKey,
    Stalled,
    Unmatched,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Process,
    Pair,
    Detached,
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub at: f64,
    pub key: usize,
    pub hold: f64,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Finishes,
    Hangs,
    RepliesTwice,
    RepliesWithWrongKey,
}

#[derive(Debug)]
pub struct Workload {
    pub kind: Kind,
    pub shape: Shape,
    pub limit: usize,
    /// The key that is hot or stuck, if one is.
    pub culprit: usize,
    /// The fault begins here, after a healthy start.
    pub onset: f64,
    /// When the verdict is compared with `kind`.
    pub judged_at: f64,
    pub ends_at: f64,
    pub records: Vec<Record>,
}

struct Generator {
    rng: Rng,
    mean_hold: f64,
    /// Holds are constant at 0 and exponential at 1.
    hold_spread: f64,
    records: Vec<Record>,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        use Kind::*;
        const MIX: [Kind; 10] = [
            Calm,
            NinetyPercent,
            NinetyPercent,
            Bursty,
            Bursty,
            Overloaded,
            Overloaded,
            HotKey,
            Stalled,
            Unmatched,
        ];
        let kind = MIX[seed as usize % MIX.len()];
        let mut g = Generator::new(seed);
        let shapes = [Shape::Detached, Shape::Process, Shape::Pair];
        let shape = shapes[if kind == Unmatched { 0 } else { g.rng.usize(..3) }];

        let keys = g.rng.usize(12..=40);
        let culprit = g.rng.usize(..keys);
        let skew = if g.rng.bool() { 0.0 } else { g.between(0.0, 1.2) };
        let busiest = if kind == NinetyPercent { 0.9 } else { g.between(0.3, 0.7) };
        let healthy = zipf(keys, culprit, skew, busiest);
        let usual_peak = g.usual_peak(&healthy);
        let mut limit = 4.0 * usual_peak * g.spread(1.0, 30.0);
        let onset = g.between(1.0, 6.0) * WINDOW;
        g.arrive(&healthy, 0.0, onset);

        let mut loads = healthy.clone();
        let mut ends_at = onset + g.between(8.0, 14.0) * WINDOW;
        let mut judged_at = ends_at;
        match kind {
            Calm | NinetyPercent => {}
            Bursty => {
                let size = g.spread(20.0, 600.0);
                limit = (usual_peak + size) / g.between(0.1, 0.25);
                g.bursts(&healthy, size, onset, ends_at);
            }
            Overloaded | HotKey => {
                if kind == HotKey {
                    loads[culprit] = g.between(2.0, 8.0);
                } else {
                    // At least twelve keys fall behind, and none has a fifth of the growth.
                    loads = zipf(keys, culprit, g.between(0.0, 0.2), 1.0);
                    let scale = g.between(1.2, 2.5) / loads.iter().copied().fold(1.0, f64::min);
                    loads.iter_mut().for_each(|load| *load *= scale);
                }
                let growth =
                    loads.iter().map(|load| (load - 1.0).max(0.0) / g.mean_hold).sum::<f64>();
                limit = (growth * g.spread(4.0, 16.0) * WINDOW).max(4.0 * usual_peak);
                judged_at = onset + limit / growth * g.between(0.5, 1.0);
                ends_at = onset + limit / growth * 1.5;
            }
            Stalled | Unmatched => {
                ends_at = onset + g.between(2.5, 8.0) * WINDOW;
                judged_at = ends_at;
            }
        }
        g.arrive(&loads, onset, ends_at);
        g.records.sort_by(|a, b| a.at.total_cmp(&b.at));
        g.deal_fates(kind, culprit, onset);
        let limit = limit.ceil() as usize;
        Self { kind, shape, limit, culprit, onset, judged_at, ends_at, records: g.records }
    }
}

/// The load of each key, with `first` the busiest.
fn zipf(keys: usize, first: usize, skew: f64, busiest: f64) -> Vec<f64> {
    (0..keys).map(|key| busiest / (((key + keys - first) % keys + 1) as f64).powf(skew)).collect()
}

impl Generator {
    fn new(seed: u64) -> Self {
        let mut g = Self {
            rng: Rng::with_seed(seed),
            mean_hold: 0.0,
            hold_spread: 0.0,
            records: Vec::new(),
        };
        (g.mean_hold, g.hold_spread) = (g.spread(0.15, 0.6), g.rng.f64());
        g
    }

    fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.rng.f64()
    }

    /// Uniform in the logarithm.
    fn spread(&mut self, low: f64, high: f64) -> f64 {
        self.between(low.ln(), high.ln()).exp()
    }

    fn exponential(&mut self) -> f64 {
        -(1.0 - self.rng.f64()).ln()
    }

    /// The mean of the waiting records (Pollaczek-Khinchine), plus three standard deviations.
    fn usual_peak(&self, loads: &[f64]) -> f64 {
        let variability = (1.0 + self.hold_spread.powi(2)) / 2.0;
        let means = loads.iter().map(|load| variability * load * load / (1.0 - load));
        let variance: f64 = means.clone().map(|mean| mean * (mean + 2.0)).sum();
        means.sum::<f64>() + 3.0 * variance.sqrt()
    }

    fn push(&mut self, at: f64, key: usize) {
        // The cut keeps a healthy hold from being a real stall.
        let random = self.exponential().min(8.0);
        let hold = self.mean_hold * (1.0 + self.hold_spread * (random - 1.0));
        self.records.push(Record { at, key, hold, fate: Fate::Finishes });
    }

    /// Poisson arrivals.
    fn arrive(&mut self, loads: &[f64], from: f64, to: f64) {
        for (key, load) in loads.iter().enumerate() {
            let mut at = from;
            loop {
                at += self.exponential() * self.mean_hold / load;
                if at >= to {
                    break;
                }
                self.push(at, key);
            }
        }
    }

    /// Bursts of `size` on all keys or a few, each once the one before has had time to drain.
    fn bursts(&mut self, loads: &[f64], size: f64, mut at: f64, to: f64) {
        let spare = 1.0 - loads.iter().copied().fold(0.0, f64::max);
        while at < to {
            let keys = self.rng.usize(1..=loads.len());
            let length = if self.rng.bool() { 0.0 } else { self.between(0.0, 3.0 * WINDOW) };
            for _ in 0..size as usize {
                let (offset, key) = (self.between(0.0, length), self.rng.usize(..keys));
                self.push(at + offset, key);
            }
            at += length + size / keys as f64 * self.mean_hold / spare * self.between(1.5, 3.0);
        }
    }

    fn deal_fates(&mut self, kind: Kind, culprit: usize, onset: f64) {
        let repeated = self.between(0.0, 0.05);
        let wrong = if kind == Kind::Unmatched { self.between(0.3, 1.5) } else { 0.0 };
        let mut hangs = kind == Kind::Stalled;
        for record in &mut self.records {
            if record.at >= onset && record.key == culprit && std::mem::take(&mut hangs) {
                record.fate = Fate::Hangs;
            } else if record.at >= onset && self.rng.f64() < wrong {
                record.fate = Fate::RepliesWithWrongKey;
            } else if self.rng.f64() < repeated {
                record.fate = Fate::RepliesTwice;
            }
        }
    }
}
