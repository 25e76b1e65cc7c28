//! Reports as a person reads them.

use std::fmt::{self, Debug, Display, Formatter};

use super::{
    Blockage, CheckpointBlockage, Finding, Lag, Metrics, Place, Report, Throttle, Verdict,
};

/// A set with many Locks can have more findings than anyone would read.
const MOST_PRINTED: usize = 8;

impl Display for Metrics {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { held, peak_held, waiting, peak_waiting, received, granted, released, .. } = self;
        write!(f, "held {held} (peak {peak_held}), waiting {waiting} (peak {peak_waiting}); ")?;
        write!(f, "received {received}, granted {granted}, released {released}")?;
        let rare = [
            ("refused", self.refused),
            ("cancelled", self.cancelled),
            ("failed", self.failed),
            ("retried", self.retried),
            ("held back", self.held_back),
            ("expired", self.expired),
            ("forced", self.forced),
            ("late", self.late),
            ("unmatched", self.unmatched),
            ("buffered bytes", self.buffered_bytes),
            ("spilled", self.spilled),
            ("spilled bytes", self.spilled_bytes),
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

impl Display for Blockage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InputError => "an error of the input is waiting for the records before it",
            Self::OrderingWindow => "the window of `in_input_order` is full",
            Self::BufferFull => "the Lock is full",
            Self::MaxHeld => "the Lock is at `max_held`",
            Self::Consumer => "the consumer is not taking its outputs",
            Self::Store => "the store has not answered",
            Self::Source => "the source has more, and is not delivering it",
            Self::Backlog => "the backlog on disk is full, failing or too slow",
        })
    }
}

impl<K: Debug> Display for Verdict<K> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind().replace('_', " "))?;
        match self {
            Self::Stable => Ok(()),
            Self::Overloaded => f.write_str(": arrivals outrun releases across many keys"),
            Self::HotKey { key, share } => {
                write!(f, ": {key:?} has {} of the waiting records", Percent(*share))
            }
            Self::Stalled { holder, stalled_for } => {
                match holder.waiting {
                    0 => write!(f, ": {:?} has had", holder.key)?,
                    waiting => write!(f, ": {:?} has {waiting} waiting and", holder.key)?,
                }
                write!(f, " no release for {stalled_for:.1?}; its record is {}", holder.place)
            }
            Self::StalledWithoutKeys { stalled_for } => {
                write!(
                    f,
                    ": records without keys are running, and none has ended for {stalled_for:.1?}"
                )
            }
            Self::UnmatchedUnlocks { count, share } => {
                write!(f, ": {count} ({}) matched no hold", Percent(*share))
            }
            Self::Saturated { workers, behind_for } => {
                match workers {
                    Some(1) => f.write_str(": its one worker is busy")?,
                    Some(workers) => write!(f, ": all {workers} workers are busy")?,
                    None => f.write_str(": whatever polls the Lock is busy")?,
                }
                write!(f, ", and there has been more to do for {behind_for:.1?}")
            }
            Self::Failing { share, errors, leases_ended, backing_off } => write!(
                f,
                ": {} of attempts, with {errors} errors and {leases_ended} leases ended; \
                 {backing_off} backing off",
                Percent(*share),
            ),
            Self::HeldBack { handed_back } => {
                write!(f, ": {handed_back} records have come back unrun in the last window")
            }
            Self::Throttled { by } => f.write_str(match by {
                Throttle::RatePerKey => ": records come faster than `rate_per_key` allows",
                Throttle::MaxRunningPerGroup => {
                    ": a group's records pile up at `max_running_per_group`"
                }
            }),
            Self::InputBlocked { cause, blocked_for } => {
                write!(f, " for {blocked_for:.1?}: {cause}")
            }
            Self::CheckpointStuck { position, partition, cause, stuck_for } => {
                match partition {
                    Some(partition) => write!(f, " at offset {position} of {partition}")?,
                    None => write!(f, " at position {position}")?,
                }
                match cause {
                    CheckpointBlockage::Dropped => {
                        f.write_str(": its record was dropped unsettled")
                    }
                    CheckpointBlockage::InFlight => {
                        write!(f, ": its record has been unfinished for {stuck_for:.1?}")
                    }
                }
            }
        }
    }
}

/// The verdict, and how much it affects.
impl<K: Debug> Display for Finding<K> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} (", self.verdict)?;
        for (count, noun) in [(self.keys, "key"), (self.records, "record")] {
            match count {
                0 => {}
                1 => write!(f, "1 {noun}, ")?,
                _ => write!(f, "{count} {noun}s, ")?,
            }
        }
        write!(f, "{} of the work)", Percent(self.affected))
    }
}

impl Display for Lag {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} behind the source", self.records)?;
        match self.time_to_catch_up {
            _ if self.is_growing => write!(f, ", and {:.1} more each second", self.growth_rate),
            Some(time) if !time.is_zero() => write!(f, "; caught up in about {time:.0?}"),
            _ => Ok(()),
        }
    }
}

impl<K: Debug> Display for Report<K> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.verdict.kind().replace('_', " "))?;
        self.write_findings(f)?;
        self.write_levels(f)?;
        let queues = self.deepest.iter().take(if self.verdict.is_stable() { 0 } else { 3 });
        for (position, queue) in queues.enumerate() {
            let before = if position == 0 { "\n  deepest: " } else { ", " };
            write!(f, "{before}{:?} ({})", queue.key, queue.waiting)?;
        }
        Ok(())
    }
}

impl<K: Debug> Report<K> {
    /// Findings in a row that have the same advice are followed by it once.
    fn write_findings(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (printed, rest) = self.findings.split_at(self.findings.len().min(MOST_PRINTED));
        for alike in printed.chunk_by(|one, next| one.verdict.advice() == next.verdict.advice()) {
            for finding in alike {
                match &finding.lock {
                    Some(lock) if !self.locks.is_empty() => write!(f, "\n  {lock}: {finding}")?,
                    _ => write!(f, "\n  {finding}")?,
                }
            }
            write!(f, "\n    try: {}", alike[0].verdict.advice().unwrap_or_default())?;
        }
        if rest.is_empty() { Ok(()) } else { write!(f, "\n  and {} more", rest.len()) }
    }

    fn write_levels(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Metrics { held, waiting, spilled, unmatched, .. } = self.metrics;
        write!(f, "\n  {held} held, {waiting} waiting")?;
        if spilled > 0 {
            write!(f, " ({spilled} on disk)")?;
        }
        if unmatched > 0 {
            write!(f, ", {unmatched} unmatched")?;
        }
        if self.fill >= 0.01 {
            write!(f, ", {} of the limit", Percent(self.fill))?;
        }
        match self.time_until_full {
            Some(left) if left.is_zero() => f.write_str("; the Lock is full")?,
            Some(left) => write!(f, "; full in about {left:.0?}")?,
            None => {}
        }
        if let Some(lag) = &self.lag {
            write!(f, "\n  {lag}")?;
        }
        let (arrive, leave) = (self.arrival_rate, self.release_rate);
        write!(f, "\n  {arrive:.1} arrive and {leave:.1} are released a second")?;
        for (name, times) in [("; wait", self.wait_time), (", hold", self.hold_time)] {
            write!(f, "{name} {:.1?} (p99 {:.1?})", times.p50, times.p99)?;
        }
        Ok(())
    }
}

struct Percent(f64);

impl Display for Percent {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0 < 0.01 { f.write_str("under 1%") } else { write!(f, "{:.0}%", self.0 * 100.0) }
    }
}
