//! Seeded workloads whose right verdict follows from their parameters, by queueing theory.
//!
//! Each key is a queue with one server. Its load is its arrival rate times the mean hold, and its
//! queue grows at the rate by which its arrivals exceed one a hold. Times are in seconds.

use crate::traffic::{Fate, Record, Traffic};

/// The default window and stall limit of a set.
pub const WINDOW: f64 = 10.0;
/// Faults are on keys of their own, from this one up.
pub const FAULTY_KEY: usize = 1 << 40;
/// The key of a second fault.
pub const STUCK_KEY: usize = FAULTY_KEY - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Calm,
    /// The busiest key is held 90% of the time.
    BusyKey,
    /// The workers are busy 90% of the time.
    BusyWorkers,
    Bursty,
    Overloaded,
    HotKey,
    FourHotKeys,
    Saturated,
    OneHangs,
    AllHang,
    DeadKey,
    Failing,
    LeasesEnd,
    Unmatched,
    InputError,
    FullWindow,
    ConsumerStops,
    DroppedError,
}

use Kind::*;

pub const MIX: [Kind; 23] = [
    Calm,
    Calm,
    BusyKey,
    BusyWorkers,
    BusyWorkers,
    BusyWorkers,
    Bursty,
    Bursty,
    Overloaded,
    HotKey,
    HotKey,
    FourHotKeys,
    Saturated,
    OneHangs,
    AllHang,
    DeadKey,
    Failing,
    LeasesEnd,
    Unmatched,
    InputError,
    FullWindow,
    ConsumerStops,
    DroppedError,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Inline,
    Spawned,
    Pair,
    Detached,
}

impl Kind {
    pub fn is_healthy(self) -> bool {
        self <= Bursty
    }

    fn shapes(self) -> &'static [Shape] {
        use Shape::*;
        match self {
            Unmatched => &[Detached],
            LeasesEnd => &[Inline, Spawned, Detached],
            DeadKey | Failing | FullWindow | DroppedError | InputError => &[Inline, Spawned],
            _ => &[Inline, Spawned, Inline, Spawned, Pair, Detached],
        }
    }
}

#[derive(Debug)]
pub struct Workload {
    pub kind: Kind,
    /// Whether a record of another key also hangs, with two behind it.
    pub has_second_fault: bool,
    pub shape: Shape,
    pub workers: usize,
    pub limit: usize,
    pub lease: Option<f64>,
    pub ordering_window: Option<usize>,
    pub max_retries: usize,
    pub knows_its_lag: bool,
    /// The fault begins here, after a healthy start.
    pub onset: f64,
    /// When the verdict is compared with `kind`.
    pub judged_at: f64,
    pub ends_at: f64,
    pub records: Vec<Record>,
}

impl Workload {
    pub fn new(seed: u64, highest_rate: f64) -> Self {
        let kind = MIX[seed as usize % MIX.len()];
        let mut traffic = Traffic::new(seed, highest_rate, kind == Overloaded || kind == BusyKey);
        let random = &mut traffic.random;
        let (onset, length) =
            (random.between(1.0, 4.0) * WINDOW, random.between(4.0, 8.0) * WINDOW);
        let mut load = Self {
            kind,
            has_second_fault: matches!(
                kind,
                Overloaded | HotKey | FourHotKeys | Saturated | Failing | DroppedError
            ) && random.0.u8(..3) == 0,
            shape: *random.0.choice(kind.shapes()).unwrap(),
            workers: 0,
            limit: 0,
            lease: None,
            ordering_window: None,
            max_retries: if kind == Failing && random.0.bool() { 3 } else { usize::MAX },
            knows_its_lag: random.0.bool(),
            onset,
            judged_at: onset + length,
            ends_at: onset + length,
            records: Vec::new(),
        };
        load.size(&mut traffic);
        traffic.arrive(1.0, 0.0, onset);
        load.go_on(&mut traffic);
        if load.has_second_fault {
            load.workers += 1;
            traffic.hang(STUCK_KEY, onset, 2);
        }
        load.records = traffic.into_records();
        load
    }

    /// Sets the workers and the limit that the healthy traffic needs.
    fn size(&mut self, traffic: &mut Traffic) {
        if self.kind == BusyKey {
            traffic.hold = 0.9 / traffic.busiest_key_rate();
        }
        let busy = traffic.rate * traffic.hold;
        self.workers = (busy / traffic.random.between(0.2, 0.6)) as usize + 4;
        if matches!(self.kind, BusyWorkers | Saturated) {
            let share = if self.kind == BusyWorkers { 0.9 } else { 0.7 };
            self.workers = ((busy / share) as usize).max(1);
            traffic.hold = share * self.workers as f64 / traffic.rate;
        }
        // A Lock that is short of workers reads until it finds a record that can start.
        let read_ahead = if self.kind == BusyWorkers { 100.0 } else { 0.0 };
        let usual = traffic.usual_peak() + read_ahead;
        self.limit = (4.0 * usual * traffic.random.spread(1.0, 30.0)) as usize + 32;
    }

    /// Adds what comes after the healthy start.
    fn go_on(&mut self, traffic: &mut Traffic) {
        let (onset, mut factor) = (self.onset, 1.0);
        match self.kind {
            Calm | BusyKey | BusyWorkers | Bursty => {
                self.ends_at += 5.0 * WINDOW;
                if self.kind == Bursty {
                    let size = traffic.bursts(self.workers, onset, self.ends_at);
                    let share = traffic.random.between(0.1, 0.25);
                    self.limit = ((traffic.usual_peak() + size) / share) as usize;
                }
            }
            Overloaded => {
                let keys = traffic.keys.expect("an overload is on a few keys") as f64;
                let load = traffic.random.between(1.2, 2.5);
                factor = load * keys / (traffic.rate * traffic.hold);
                self.workers = 2 * keys as usize;
                self.fill_at((load - 1.0) * keys / traffic.hold, traffic);
            }
            HotKey | FourHotKeys => {
                let count = if self.kind == HotKey { 1 } else { 4 };
                // The hot keys outgrow the others' queues within two windows.
                let least = 1.0 + traffic.usual_peak() * traffic.hold / (2.0 * WINDOW);
                let load = traffic.random.between(2.0, 8.0).max(least);
                self.workers += count;
                self.fill_at((load - 1.0) * count as f64 / traffic.hold, traffic);
                for key in FAULTY_KEY..FAULTY_KEY + count {
                    traffic.arrive_on(key, load / traffic.hold, onset, self.ends_at);
                }
            }
            Saturated => {
                factor = traffic.random.between(1.2, 2.5) / 0.7;
                // Without a lag, a slow Lock takes six windows to show that it is not just unlucky.
                self.delay(3.0 * WINDOW);
            }
            OneHangs | DeadKey => traffic.hang(FAULTY_KEY, onset, 3),
            InputError | DroppedError => traffic.hang(FAULTY_KEY, onset, 0),
            FullWindow => {
                traffic.hang(FAULTY_KEY, onset, 0);
                self.ordering_window = Some((traffic.rate * WINDOW) as usize + 20);
                self.delay(2.0 * WINDOW);
            }
            // A spawned Lock works on until its outputs have piled up.
            ConsumerStops if self.shape == Shape::Spawned => self.delay(1_100.0 / traffic.rate),
            LeasesEnd => self.lease = Some(10.0 * traffic.hold),
            AllHang | Failing | Unmatched | ConsumerStops => {}
        }
        traffic.arrive(factor, onset, self.ends_at);
        self.deal_fates(traffic);
    }

    fn delay(&mut self, time: f64) {
        (self.judged_at, self.ends_at) = (self.judged_at + time, self.ends_at + time);
    }

    /// Sets a limit that this much `growth` a second reaches in 4 to 16 windows.
    fn fill_at(&mut self, growth: f64, traffic: &mut Traffic) {
        let time = traffic.random.spread(4.0, 16.0) * WINDOW;
        let limit = (growth * time).max(4.0 * traffic.usual_peak());
        self.limit = limit.ceil() as usize;
        self.judged_at = self.onset + limit / growth * traffic.random.between(0.5, 1.0);
        self.ends_at = self.onset + limit / growth * 1.5;
    }

    fn deal_fates(&self, traffic: &mut Traffic) {
        let Traffic { random, records, .. } = traffic;
        let (faulty, unlucky) = (random.between(0.3, 1.5), random.between(0.0, 0.02));
        for record in records {
            let is_faulty = record.at >= self.onset && random.0.f64() < faulty;
            record.fate = match (self.kind, record.fate) {
                (DeadKey, Fate::Hangs) => Fate::Fails(u32::MAX),
                (DroppedError, Fate::Hangs) => Fate::FailsAndIsDropped,
                (AllHang, _) if record.at >= self.onset => Fate::Hangs,
                (Failing, _) if is_faulty => Fate::Fails(random.0.u32(1..6)),
                (LeasesEnd, _) if is_faulty => Fate::Hangs,
                (Unmatched, _) if is_faulty => Fate::RepliesWithWrongKey,
                (_, Fate::Finishes) if random.0.f64() < unlucky => match self.shape {
                    Shape::Detached => Fate::RepliesTwice,
                    Shape::Pair => Fate::Finishes,
                    Shape::Inline | Shape::Spawned => Fate::FailsAtOnce,
                },
                (_, fate) => fate,
            };
        }
    }
}
