//! The recent past of one set's or Lock's counters.

use std::collections::VecDeque;

use super::Metrics;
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
    pub waiting: u64,
}

impl Point {
    pub fn new(at: Nanos, metrics: &Metrics) -> Self {
        let Metrics { received, released, refused, unmatched, waiting, .. } = *metrics;
        Self { at, received, released, refused, unmatched, waiting }
    }
}

/// The counters now, and one to [`WINDOWS`] windows ago, or at the start if that is later.
#[derive(Clone, Copy, Debug)]
pub(super) struct Trend(pub [Point; WINDOWS + 1]);

/// What happened between two points.
#[derive(Clone, Copy, Debug)]
pub(super) struct Change {
    pub seconds: f64,
    pub arrived: f64,
    pub released: f64,
    pub refused: f64,
    pub unmatched: f64,
    pub growth: f64,
}

impl Trend {
    /// The change from `from` windows ago to `to` windows ago.
    pub fn change(&self, from: usize, to: usize) -> Change {
        Change::between(self.0[from], self.0[to])
    }
}

impl Change {
    pub fn between(from: Point, to: Point) -> Self {
        let by = |count: fn(&Point) -> u64| count(&to) as f64 - count(&from) as f64;
        Self {
            seconds: by(|point| point.at) / 1e9,
            arrived: by(|point| point.received),
            released: by(|point| point.released),
            refused: by(|point| point.refused),
            unmatched: by(|point| point.unmatched),
            growth: by(|point| point.waiting),
        }
    }

    pub fn per_second(&self, count: f64) -> f64 {
        if self.seconds > 0.0 { count / self.seconds } else { 0.0 }
    }

    /// How far chance alone moves the queue while this much comes and goes.
    pub fn noise(&self) -> f64 {
        (self.arrived + self.released).sqrt()
    }
}

pub(super) struct Series {
    /// The counters before the oldest point.
    base: Point,
    /// The last reading in each step that had one.
    points: VecDeque<Point>,
    last_step_ends_at: Nanos,
    pub is_stopped: bool,
    pub stopped_for: Nanos,
}

impl Series {
    pub fn starting_at(at: Nanos) -> Self {
        let base = Point { at, ..Point::default() };
        Self {
            base,
            points: VecDeque::new(),
            last_step_ends_at: 0,
            is_stopped: false,
            stopped_for: 0,
        }
    }

    pub fn observe(&mut self, point: Point, is_stopped: bool, window: Nanos) {
        if let Some(last) = self.points.back()
            && self.is_stopped
        {
            self.stopped_for += point.at - last.at;
        }
        self.is_stopped = is_stopped;
        if point.at < self.last_step_ends_at {
            self.points.pop_back();
        } else {
            self.last_step_ends_at = step_start(point.at, window).saturating_add(step(window));
            let horizon =
                step_start(point.at.saturating_sub(window.saturating_mul(WINDOWS as u64)), window);
            while let Some(&old) = self.points.front().filter(|old| old.at < horizon) {
                self.base = old;
                self.points.pop_front();
            }
        }
        self.points.push_back(point);
    }

    pub fn latest(&self) -> Point {
        *self.points.back().unwrap_or(&self.base)
    }

    pub fn trend(&self, window: Nanos) -> Trend {
        let now = self.latest();
        Trend(std::array::from_fn(|windows| {
            if windows == 0 {
                return now;
            }
            let at =
                step_start(now.at.saturating_sub(window.saturating_mul(windows as u64)), window);
            let earlier = self.points.partition_point(|point| point.at < at);
            let before = earlier.checked_sub(1).map_or(self.base, |last| self.points[last]);
            Point { at: at.max(before.at), ..before }
        }))
    }
}

fn step(window: Nanos) -> Nanos {
    (window / STEPS_PER_WINDOW).max(1)
}

fn step_start(at: Nanos, window: Nanos) -> Nanos {
    at - at % step(window)
}
