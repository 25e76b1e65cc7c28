//! The rules behind the verdict. `docs/backpressure.md` states them for users.

use std::time::Duration;

use super::trend::{Trend, WINDOWS};
use super::{Holder, Queue, Verdict};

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
    pub is_stopped: bool,
}

pub(super) struct Evidence<'a, K> {
    pub trend: &'a Trend,
    pub fullness: Fullness,
    pub deepest: Option<&'a Queue<K>>,
    pub waiting_in_set: u64,
    /// The holder that has blocked others for longest, if that is long enough to be a stall.
    pub stall: Option<(Holder<K>, Duration)>,
}

pub(super) fn verdict<K: Clone>(evidence: Evidence<'_, K>) -> Verdict<K> {
    if let Some((holder, stalled_for)) = evidence.stall {
        return Verdict::Stalled { holder, stalled_for };
    }
    if !is_pressed(evidence.trend, evidence.fullness) {
        return Verdict::Stable;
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
    fullness.is_stopped || is_refusing || (is_past_a_burst && !is_draining) || grows_steadily(trend)
}

/// Growth in every window that is kept. Queues that are settling at a high load also grow for a
/// while, but ever more slowly.
fn grows_steadily(trend: &Trend) -> bool {
    let (whole, older, newer) = (
        trend.change(WINDOWS, 0),
        trend.change(WINDOWS, WINDOWS / 2),
        trend.change(WINDOWS / 2, 0),
    );
    growing_windows(trend) == WINDOWS
        && whole.growth > 4.0 * whole.noise()
        && newer.growth > 0.8 * older.growth
}

fn growing_windows(trend: &Trend) -> usize {
    (0..WINDOWS).take_while(|&ago| trend.change(ago + 1, ago).growth > 0.0).count()
}

pub(super) fn time_until_full(trend: &Trend, fullness: Fullness) -> Option<Duration> {
    if fullness.is_stopped || fullness.fill >= 1.0 {
        return Some(Duration::ZERO);
    }
    // The longest stretch with much the same slope averages out the most noise. The growth began
    // somewhere in the first window that falls short, so that one is left out.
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

/// Unlocks that match nothing stop coming once every key is stuck, so a stall on a detached hold
/// looks further back: over the windows that are kept, and then over the set's whole life.
pub(super) fn unmatched<K>(trend: &Trend, awaits_an_unlock: bool) -> Option<Verdict<K>> {
    let [recent, kept] =
        [1, WINDOWS].map(|ago| trend.change(ago, 0)).map(|span| (span.unmatched, span.released));
    let ever = (trend.0[0].unmatched as f64, trend.0[0].released as f64);
    let (spans, enough) = if awaits_an_unlock {
        (&[recent, kept, ever][..], 1.0)
    } else {
        (&[recent][..], MIN_UNMATCHED)
    };
    spans.iter().find_map(|&(unmatched, released)| {
        let share = unmatched / (unmatched + released.max(0.0));
        (unmatched >= enough && share >= UNMATCHED_SHARE)
            .then_some(Verdict::UnmatchedUnlocks { count: unmatched as u64, share })
    })
}
