//! What to try for each verdict.

use super::{Blockage, CheckpointBlockage, Place, Throttle, Verdict};

impl<K> Verdict<K> {
    /// What to try, unless it is stable. It names no key.
    pub fn advice(&self) -> Option<&'static str> {
        Some(match self {
            Self::Stable => return None,
            Self::Overloaded => {
                "the keys are the limit, so more workers will not help: shorten the section, take \
                 each key's records together with `in_chunks`, or slow the source"
            }
            Self::HotKey { .. } => {
                "take the key's records together with `in_chunks`, or cap it with `max_waiting_per_key`"
            }
            Self::UnmatchedUnlocks { .. } => {
                "check that the Unlock computes the same key and token as the Lock"
            }
            Self::Saturated { workers: Some(_), .. } => {
                "allow more at once if what the sections call can take it, or shorten them"
            }
            Self::Saturated { workers: None, .. } => {
                "allow more at once downstream, shorten the loop that takes the outputs, or spread \
                 the sections over the cores with `spawned`"
            }
            Self::Failing { errors, leases_ended, .. } if leases_ended > errors => {
                "find what has made the work slow; if it is meant to take this long, renew the \
                 `lease` or lengthen it"
            }
            Self::Failing { .. } => {
                "mend what the sections call; more workers or faster retries only add to its load"
            }
            Self::Stalled { holder, .. } => for_a_stall(holder.place),
            Self::StalledWithoutKeys { .. } => for_a_stall(Place::Running),
            Self::HeldBack { .. } => {
                "mend what failed on the keys in `held_back()`, feed their records in again, and `resume` them"
            }
            Self::Throttled { by: Throttle::RatePerKey } => {
                "raise the quota, or send each key's records together with `in_chunks`"
            }
            Self::Throttled { by: Throttle::MaxRunningPerGroup } => {
                "raise that limit, or slow the group's source"
            }
            Self::InputBlocked { cause, .. } => for_a_blockage(*cause),
            Self::CheckpointStuck { cause: CheckpointBlockage::Dropped, .. } => {
                "settle each error once it is dealt with; a restart resumes at this record"
            }
            Self::CheckpointStuck { cause: CheckpointBlockage::InFlight, .. } => {
                "look for its record among the oldest holds; a restart would repeat all that follow it"
            }
        })
    }
}

fn for_a_stall(place: Place) -> &'static str {
    match place {
        Place::Granted => {
            "no worker comes free: find what holds up the others, or allow more at once"
        }
        Place::Unpolled => for_a_blockage(Blockage::Consumer),
        Place::AtStore => "another process holds the key, or the store is down: see `Store::check`",
        Place::Paced => "its records come faster than `rate_per_key` allows",
        Place::Downstream => {
            "look for work before the Unlock that hangs, or an operator that gathers records, such \
             as `chunks` or `collect`"
        }
        Place::Detached => "its reply may be lost: give the Lock a `lease`",
        Place::Running => {
            "the section may hang, or be retried again and again: give the Lock a `lease`, and any `on_failure` handler a timeout"
        }
        Place::BackingOff => {
            "its section keeps failing: mend what that calls, or give up without breaking the key's \
             order by answering `AfterFailure::HoldBack` in `on_failure`"
        }
        Place::HandedBack => "settle or drop each error instead of keeping it",
        Place::Guard => "drop the guard sooner, and do not ask for a key that you hold",
    }
}

fn for_a_blockage(cause: Blockage) -> &'static str {
    match cause {
        Blockage::InputError => {
            "the error comes out when those records have finished; to read on meanwhile, deal with \
             errors before the Lock"
        }
        Blockage::OrderingWindow => {
            "one slow record holds up all that follow it: give the Lock a `lease`, widen the window, \
             or use a `checkpoint` in its place"
        }
        Blockage::BufferFull => {
            "raise the limit if this is a burst; `spill_to` or `max_waiting_per_key` keeps one key \
             from filling it"
        }
        Blockage::MaxHeld => "unlock sooner, or raise `max_held`",
        Blockage::Consumer => {
            "find what the consumer is waiting for; with `spawned`, records that have been read \
             finish without it"
        }
        Blockage::Store => "check that the store is up, and how fast it answers",
        Blockage::Source => "check the connection to the source, and how fast it delivers",
        Blockage::Backlog => {
            "get the stuck keys moving, or give the backlog more room: free the disk, or raise \
             `with_max_bytes`"
        }
    }
}
