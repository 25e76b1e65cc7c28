//! The rules behind the verdict. `docs/backpressure.md` states them for users.

use std::time::Duration;

use super::trend::{Change, Trend, WINDOWS};
use super::{Holder, Queue, Stop, Verdict};

/// Below this share of its limit, a buffer that grows may only be taking a burst.
const BURST_FILL: f64 = 0.25;
/// A handful of records is no evidence, however small the limit.
const MIN_EVIDENCE: f64 = 8.0;
const HOT_SHARE: f64 = 0.3;
const REFUSED_SHARE: f64 = 0.1;
/// Repeated replies are normal, so a few unlocks may match nothing.
const UNMATCHED_SHARE: f64 = 0.2;
const MIN_UNMATCHED: f64 = 3.0;

/// The state of a Lock's fullest buffer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Fullness {
    pub fill: f64,
    pub buffered: f64,
    pub stop: Option<Stop>,
}

impl Fullness {
    /// Combines two Locks of one name. If either has stopped, the name has.
    pub fn or_fuller(self, other: Self) -> Self {
        let (fuller, emptier) = if other.fill > self.fill { (other, self) } else { (self, other) };
        Self { stop: fuller.stop.or(emptier.stop), ..fuller }
    }
}

pub(super) struct Evidence<'a, K> {
    pub trend: &'a Trend,
    pub fullness: Fullness,
    pub deepest: Option<&'a Queue<K>>,
    pub waiting_in_set: u64,
    pub oldest: Option<&'a Holder<K>>,
    /// The holder that has blocked others for longest, and for how long.
    pub blocker: Option<(Holder<K>, Duration)>,
    pub stall_after: Duration,
}

pub(super) fn verdict<K: Clone>(evidence: Evidence<'_, K>) -> Verdict<K> {
    let is_at_max_held = evidence.fullness.stop == Some(Stop::TooManyHeld);
    // Holds that never end block the whole input at `max_held`, though no record waits for them.
    let is_wedged = is_at_max_held && evidence.trend.change(1, 0).released == 0.0;
    let wedge = evidence.oldest.filter(|_| is_wedged).map(|holder| (holder.clone(), holder.age));
    let mut blockers = evidence.blocker.into_iter().chain(wedge);
    if let Some((holder, stalled_for)) = blockers.find(|(_, time)| *time >= evidence.stall_after) {
        return Verdict::Stalled { holder, stalled_for };
    }
    if !is_pressed(evidence.trend, evidence.fullness) {
        // The few records that happen to be waiting did not stop the input, so no key is blamed.
        return if is_at_max_held { Verdict::Overloaded } else { Verdict::Stable };
    }
    let share =
        |queue: &Queue<K>| queue.waiting as f64 / evidence.waiting_in_set.max(queue.waiting) as f64;
    match evidence.deepest {
        Some(queue) if share(queue) >= HOT_SHARE => {
            Verdict::HotKey { key: queue.key.clone(), share: share(queue) }
        }
        _ => Verdict::Overloaded,
    }
}

fn is_pressed(trend: &Trend, fullness: Fullness) -> bool {
    let recent = trend.change(1, 0);
    let is_draining = recent.growth < -2.0 * recent.noise();
    let is_past_a_burst = fullness.fill >= BURST_FILL && fullness.buffered >= MIN_EVIDENCE;
    let is_refusing = recent.refused >= MIN_EVIDENCE.max(REFUSED_SHARE * recent.arrived);
    fullness.stop == Some(Stop::BufferFull)
        || is_refusing
        || (is_past_a_burst && !is_draining)
        || grows_steadily(trend)
}

/// Growth in every window that is kept. Queues that are settling at a high load also grow for a
/// while, but ever more slowly.
fn grows_steadily(trend: &Trend) -> bool {
    let (whole, older, newer) = (
        trend.change(WINDOWS, 0),
        trend.change(WINDOWS, WINDOWS / 2),
        trend.change(WINDOWS / 2, 0),
    );
    // A window that gained a record or two by chance must not lengthen a burst into a trend.
    let least = 0.25 * whole.growth / WINDOWS as f64;
    (0..WINDOWS).all(|ago| trend.change(ago + 1, ago).growth > least)
        && whole.growth > 4.0 * whole.noise()
        && newer.growth > 0.8 * older.growth
}

pub(super) fn time_until_full(trend: &Trend, fullness: Fullness) -> Option<Duration> {
    if fullness.stop.is_some() || fullness.fill >= 1.0 {
        return Some(Duration::ZERO);
    }
    // The longest stretch with much the same slope averages out the most noise. The first window
    // whose slope differs is left out, since the growth began somewhere inside it.
    let mut stretch = trend.change(1, 0);
    for ago in 1..WINDOWS {
        let earlier = trend.change(ago + 1, ago);
        let expected = stretch.per_second(stretch.growth) * earlier.seconds;
        if (earlier.growth - expected).abs() > 2.0 * earlier.noise() {
            break;
        }
        stretch = trend.change(ago + 1, 0);
    }
    if fullness.fill <= 0.0 || stretch.growth <= 2.0 * stretch.noise() || stretch.seconds <= 0.0 {
        return None;
    }
    let room = fullness.buffered / fullness.fill - fullness.buffered;
    Duration::try_from_secs_f64(room / stretch.per_second(stretch.growth)).ok()
}

/// The unlocks of some stretch of time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Unlocks {
    unmatched: f64,
    matched: f64,
}

impl Unlocks {
    fn share(self) -> f64 {
        self.unmatched / (self.unmatched + self.matched).max(1.0)
    }

    /// Extends a run of unlocks in which too many match nothing, or ends it.
    pub fn follow(&mut self, change: Change) {
        self.unmatched += change.unmatched;
        self.matched += change.released.max(0.0);
        if self.share() < UNMATCHED_SHARE {
            *self = Self::default();
        }
    }
}

/// Unlocks stop coming once every key is stuck, so a stall on a detached hold is judged by the
/// `last_run` of unlocks, however long ago that was.
pub(super) fn unmatched<K>(
    trend: &Trend,
    last_run: Unlocks,
    awaits_an_unlock: bool,
) -> Option<Verdict<K>> {
    let change = trend.change(1, 0);
    let recent = Unlocks { unmatched: change.unmatched, matched: change.released.max(0.0) };
    let are_many =
        |unlocks: Unlocks| unlocks.unmatched >= MIN_EVIDENCE && unlocks.share() >= UNMATCHED_SHARE;
    let are_most = recent.unmatched >= MIN_UNMATCHED && recent.unmatched > recent.matched;
    let were_the_last = last_run.unmatched > 0.0 && recent.matched == 0.0;
    let evidence = if awaits_an_unlock && (are_many(last_run) || were_the_last) {
        last_run
    } else if are_many(recent) || are_most {
        recent
    } else {
        return None;
    };
    Some(Verdict::UnmatchedUnlocks { count: evidence.unmatched as u64, share: evidence.share() })
}
