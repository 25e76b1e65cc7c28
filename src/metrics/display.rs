//! Reports as a person reads them.

use std::fmt::{self, Debug, Display, Formatter};

use super::{Metrics, Place, Report, Verdict};

impl Display for Metrics {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { held, peak_held, waiting, peak_waiting, received, granted, released, .. } = self;
        write!(f, "held {held} (peak {peak_held}), waiting {waiting} (peak {peak_waiting}); ")?;
        write!(f, "received {received}, granted {granted}, released {released}")?;
        let rare = [
            ("refused", self.refused),
            ("cancelled", self.cancelled),
            ("expired", self.expired),
            ("forced", self.forced),
            ("late", self.late),
            ("unmatched", self.unmatched),
            ("buffered bytes", self.buffered_bytes),
        ];
        rare.iter()
            .filter(|(_, count)| *count > 0)
            .try_for_each(|(name, count)| write!(f, ", {name} {count}"))
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Granted => "granted, and waiting inside its Lock",
            Self::Unpolled => "granted inside an operator that nobody polls",
            Self::AtStore => "waiting for the store",
            Self::Paced => "waiting for its key's rate",
            Self::Downstream => "downstream of its Lock",
            Self::Detached => "detached and awaiting an Unlock",
            Self::Running => "in a running section",
            Self::BackingOff => "backing off before a retry",
            Self::HandedBack => "in an error that was handed back",
            Self::Guard => "held by a guard",
        })
    }
}

impl<K: Debug> Display for Verdict<K> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stable => f.write_str("stable"),
            Self::Overloaded => {
                f.write_str("overloaded: arrivals outrun releases across many keys")
            }
            Self::HotKey { key, share } => {
                write!(f, "hot key: {key:?} has {:.0}% of the waiting records", share * 100.0)
            }
            Self::Stalled { holder, stalled_for } if holder.waiting == 0 => write!(
                f,
                "stalled: at `max_held`, and {:?} has had no release for {stalled_for:.1?}; its record is {}",
                holder.key, holder.place,
            ),
            Self::Stalled { holder, stalled_for } => write!(
                f,
                "stalled: {:?} has {} waiting and no release for {stalled_for:.1?}; its record is {}",
                holder.key, holder.waiting, holder.place,
            ),
            Self::UnmatchedUnlocks { count, share } => {
                write!(f, "unmatched unlocks: {count} ({:.0}%) matched no hold", share * 100.0)
            }
        }
    }
}

impl<K> Verdict<K> {
    /// What to try. It names no key.
    pub(crate) fn advice(&self) -> Option<&'static str> {
        Some(match self {
            Self::Stable => return None,
            Self::Overloaded => "shorten the section, allow more at once, or slow the source",
            Self::HotKey { .. } => {
                "take the key's records together with `in_chunks`, or cap it with `max_waiting_per_key`"
            }
            Self::UnmatchedUnlocks { .. } => {
                "check that the Unlock computes the same key and token as the Lock"
            }
            Self::Stalled { holder, .. } => match holder.place {
                Place::Granted => {
                    "every worker is busy: allow more at once, or give the sections a `lease`"
                }
                Place::Unpolled => {
                    "its consumer is waiting for something else: use `spawned`, which needs no polling"
                }
                Place::AtStore => {
                    "another process holds the key, or the store is down: see `Store::check`"
                }
                Place::Paced => "its records come faster than `rate_per_key` allows",
                Place::Downstream => {
                    "look for an operator before the Unlock that gathers records, such as `chunks` or `collect`"
                }
                Place::Detached => "its reply may be lost: give the Lock a `lease`",
                Place::Running => "the section may hang: give the Lock a `lease`",
                Place::BackingOff => "the section keeps failing: limit its retries",
                Place::HandedBack => "settle or drop each error instead of keeping it",
                Place::Guard => "drop the guard sooner, and do not ask for a key that you hold",
            },
        })
    }
}

impl<K: Debug> Display for Report<K> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Metrics { held, waiting, unmatched, .. } = self.metrics;
        write!(f, "{}: {}", self.name, self.verdict)?;
        write!(f, "\n  {held} held, {waiting} waiting")?;
        if unmatched > 0 {
            write!(f, ", {unmatched} unmatched")?;
        }
        if self.fill >= 0.005 {
            write!(f, ", {:.0}% of the limit", self.fill * 100.0)?;
        }
        match self.time_until_full {
            Some(left) if left.is_zero() => f.write_str("; the Lock is full")?,
            Some(left) => write!(f, "; full in about {left:.0?}")?,
            None => {}
        }
        write!(
            f,
            "\n  {:.1} arrive and {:.1} are released a second",
            self.arrival_rate, self.release_rate
        )?;
        let (wait, hold) = (self.wait_time, self.hold_time);
        write!(
            f,
            "; wait {:.1?} (p99 {:.1?}), hold {:.1?} (p99 {:.1?})",
            wait.p50, wait.p99, hold.p50, hold.p99
        )?;
        let Some(advice) = self.verdict.advice() else { return Ok(()) };
        for (position, queue) in self.deepest.iter().take(3).enumerate() {
            write!(
                f,
                "{}{:?} ({})",
                if position == 0 { "\n  deepest: " } else { ", " },
                queue.key,
                queue.waiting
            )?;
        }
        for lock in self.locks.iter().filter(|lock| !lock.verdict.is_stable()) {
            write!(
                f,
                "\n  Lock {}: {}, {} waiting",
                lock.name,
                lock.verdict.kind().replace('_', " "),
                lock.metrics.waiting
            )?;
        }
        write!(f, "\n  try: {advice}")
    }
}
