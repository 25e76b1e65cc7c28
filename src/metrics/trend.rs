//! The recent past of one set's or Lock's counters.

use std::collections::VecDeque;

use super::{FailureCounts, Metrics};
use crate::table::Nanos;

/// How many windows of the past are kept.
pub(super) const WINDOWS: usize = 6;
const STEPS_PER_WINDOW: u64 = 20;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Point {
    pub at: Nanos,
    pub received: u64,
    pub released: u64,
    pub refused: u64,
    pub unmatched: u64,
    pub held: u64,
    pub waiting: u64,
    pub expired: u64,
    pub failures: FailureCounts,
    /// The sum of the squares of the changes in `waiting` from each step of a series to the next.
    pub jitter: f64,
}

impl Point {
    pub fn new(at: Nanos, metrics: &Metrics, &failures: &FailureCounts) -> Self {
        let Metrics { received, released, refused, unmatched, held, waiting, expired, .. } =
            *metrics;
        let jitter = 0.0;
        Self {
            at,
            received,
            released,
            refused,
            unmatched,
            held,
            waiting,
            expired,
            failures,
            jitter,
        }
    }

    /// The releases, less those of records that had failed for good or were not run.
    pub fn succeeded(&self) -> u64 {
        let FailureCounts { errors, retried, held_back, .. } = self.failures;
        self.released.saturating_sub((errors + self.expired + held_back).saturating_sub(retried))
    }
}

/// The counters now, and one to [`WINDOWS`] windows ago, or at the start if that is later.
#[derive(Clone, Copy, Debug)]
pub(super) struct Trend([Point; WINDOWS + 1]);

/// What happened between two points.
#[derive(Clone, Copy, Debug)]
pub(super) struct Change {
    pub seconds: f64,
    pub arrived: f64,
    pub released: f64,
    pub succeeded: f64,
    pub refused: f64,
    pub unmatched: f64,
    pub growth: f64,
    pub errors: f64,
    pub expired: f64,
    pub repeated: f64,
    pub failed_attempts: f64,
    pub held_back: f64,
    pub jitter: f64,
}

impl Trend {
    pub fn now(&self) -> Point {
        self.0[0]
    }

    /// The change from `from` windows ago to `to` windows ago.
    pub fn change(&self, from: usize, to: usize) -> Change {
        Change::between(self.0[from], self.0[to])
    }

    /// Whether the queue has grown in each of the last few `windows`. One that gained a record or two
    /// by chance must not lengthen a burst into a trend.
    pub fn grows_in_each_of(&self, windows: usize) -> bool {
        let least = 0.25 * self.change(windows, 0).growth / windows as f64;
        (0..windows).all(|ago| self.change(ago + 1, ago).growth > least.max(0.0))
    }

    /// How many records the queue gains each second, if chance does not explain that.
    pub fn growth_rate(&self) -> Option<f64> {
        let (stretch, windows) = self.steady_stretch();
        let is_clear = stretch.growth > 2.0 * stretch.seen_noise(windows);
        is_clear.then(|| stretch.per_second(stretch.growth))
    }

    /// The longest stretch up to now in which the queue has had much the same slope, which averages
    /// out the most noise. The first window whose slope differs is left out, since the change came
    /// somewhere inside it. It comes with its length in windows.
    pub fn steady_stretch(&self) -> (Change, usize) {
        let mut stretch = self.change(1, 0);
        for ago in 1..WINDOWS {
            let earlier = self.change(ago + 1, ago);
            let expected = stretch.per_second(stretch.growth) * earlier.seconds;
            if (earlier.growth - expected).abs() > 2.0 * earlier.seen_noise(1) {
                return (stretch, ago);
            }
            stretch = self.change(ago + 1, 0);
        }
        (stretch, WINDOWS)
    }
}

impl Change {
    pub fn between(from: Point, to: Point) -> Self {
        let by = |count: fn(&Point) -> u64| count(&to) as f64 - count(&from) as f64;
        Self {
            seconds: by(|point| point.at) / 1e9,
            arrived: by(|point| point.received),
            released: by(|point| point.released),
            succeeded: by(Point::succeeded).max(0.0),
            refused: by(|point| point.refused),
            unmatched: by(|point| point.unmatched),
            growth: by(|point| point.waiting),
            errors: by(|point| point.failures.errors),
            expired: by(|point| point.expired),
            repeated: by(|point| point.failures.repeated),
            failed_attempts: by(|point| point.failures.attempts),
            held_back: by(|point| point.failures.held_back),
            jitter: to.jitter - from.jitter,
        }
    }

    pub fn per_second(&self, count: f64) -> f64 {
        if self.seconds > 0.0 { count / self.seconds } else { 0.0 }
    }

    pub fn failed(&self) -> f64 {
        self.errors + self.expired
    }

    /// How far chance alone moves the queue while this much comes and goes.
    pub fn noise(&self) -> f64 {
        (self.arrived + self.released).sqrt()
    }

    /// The same for a change over this many `windows`, going by how unevenly the queue has moved. That
    /// is far less if most records never wait.
    fn seen_noise(&self, windows: usize) -> f64 {
        let of_the_slope = self.growth.powi(2) / (windows as u64 * STEPS_PER_WINDOW) as f64;
        (self.jitter - of_the_slope).max(1.0).sqrt().min(self.noise())
    }
}

pub(super) struct Series {
    /// The counters before the oldest point.
    base: Point,
    /// The last reading in each step that had one.
    points: VecDeque<Point>,
    last_step_ends_at: Nanos,
}

impl Series {
    pub fn starting_with(base: Point) -> Self {
        Self { base, points: VecDeque::new(), last_step_ends_at: 0 }
    }

    pub fn observe(&mut self, mut point: Point, window: Nanos) {
        if point.at < self.last_step_ends_at {
            self.points.pop_back();
        } else {
            self.last_step_ends_at = step_start(point.at, window).saturating_add(step(window));
            let horizon = start_of(WINDOWS, point.at, window);
            while let Some(&old) = self.points.front().filter(|old| old.at < horizon) {
                self.base = old;
                self.points.pop_front();
            }
        }
        let before = self.latest();
        point.jitter = before.jitter + (point.waiting.abs_diff(before.waiting) as f64).powi(2);
        self.points.push_back(point);
    }

    pub fn latest(&self) -> Point {
        *self.points.back().unwrap_or(&self.base)
    }

    /// The trend of counters that are read whenever they change, and so stay as they were last read.
    pub fn trend(&self, window: Nanos) -> Trend {
        let Trend(mut points) = self.trend_of_samples(window);
        for (windows, point) in points.iter_mut().enumerate().skip(1) {
            point.at = point.at.max(start_of(windows, self.latest().at, window));
        }
        Trend(points)
    }

    /// The trend of a level that moves between its readings, each of which keeps its own time.
    pub fn trend_of_samples(&self, window: Nanos) -> Trend {
        let now = self.latest();
        Trend(std::array::from_fn(|windows| {
            if windows == 0 {
                return now;
            }
            let start = start_of(windows, now.at, window);
            let earlier = self.points.partition_point(|point| point.at < start);
            earlier.checked_sub(1).map_or(self.base, |last| self.points[last])
        }))
    }
}

/// The start of the step that was this many `windows` before `now`.
fn start_of(windows: usize, now: Nanos, window: Nanos) -> Nanos {
    step_start(now.saturating_sub(window.saturating_mul(windows as u64)), window)
}

fn step(window: Nanos) -> Nanos {
    (window / STEPS_PER_WINDOW).max(1)
}

fn step_start(at: Nanos, window: Nanos) -> Nanos {
    at - at % step(window)
}
