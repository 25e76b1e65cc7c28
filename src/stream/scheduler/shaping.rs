//! The options that put a grant off though it has a worker: turns between groups, and a key's pace.

use std::task::Waker;

use super::groups::Groups;
use super::labels::Labels;
use super::pace::Pace;
use super::{Grant, Lane, Scheduler, WorkerId};
use crate::set::{LockSet, TableAccess};
use crate::table::{HoldId, Nanos, State};

#[derive(Default)]
pub(in crate::stream) struct Shaping {
    pub labels: Labels,
    /// With groups, grants wait here and not in the scheduler's lanes.
    pub groups: Option<Groups>,
    pub pace: Option<Pace>,
}

impl Shaping {
    /// Says whether a grant that has left its lane starts. If it has to wait for its pace, it comes
    /// back to that lane afterwards. The first grant of a job is given with that job's `worker`.
    pub(super) fn begin<K>(
        &mut self,
        table: &mut TableAccess<'_, K>,
        lane: Lane,
        grant: Grant,
        worker: Option<WorkerId>,
    ) -> bool {
        if !matches!(table.hold_state(grant.hold), Some(State::Granted | State::Paused)) {
            return false;
        }
        let mut label = self.labels.get(lane, grant);
        if let (Some(pace), Some(quota), false) =
            (&mut self.pace, label.quota, lane == Lane::Retries)
        {
            let now = table.now();
            let has_waited = std::mem::replace(&mut label.has_waited, true);
            let reserved =
                if has_waited { now } else { pace.reserve(table, &[grant.hold], quota, now) };
            let at = reserved.max(pace.allowed_at(table, grant.hold, quota));
            if at > now {
                self.labels.set(lane, grant.slot, label);
                pace.wait(table, at, lane, grant);
                return false;
            }
            pace.note_start(table, &[grant.hold], quota);
        }
        if let Some(worker) = worker {
            self.labels.note_running(worker, label);
            self.groups.iter_mut().for_each(|groups| groups.note_started(label.group));
        }
        true
    }

    pub(super) fn note_stopped(&mut self, worker: WorkerId) {
        self.groups.iter_mut().for_each(|it| it.note_stopped(self.labels.of_worker(worker).group));
    }

    /// Notes that a worker's job backs off under `tag`, and returns `delay` or as much longer as its
    /// pace needs.
    pub fn back_off<K>(
        &mut self,
        set: &LockSet<K>,
        holds: &[HoldId],
        (worker, tag): (WorkerId, u32),
        delay: Nanos,
    ) -> Nanos {
        let label = self.labels.of_worker(worker);
        self.labels.set(Lane::Retries, tag, label);
        let (Some(pace), Some(quota)) = (&mut self.pace, label.quota) else { return delay };
        let mut table = set.table();
        table.read_clock();
        let now = table.now();
        pace.reserve(&mut table, holds, quota, now.saturating_add(delay)) - now
    }

    pub fn note_retry<K>(&mut self, set: &LockSet<K>, holds: &[HoldId], worker: WorkerId) {
        if let (Some(pace), Some(quota)) = (&mut self.pace, self.labels.of_worker(worker).quota) {
            pace.note_start(&mut set.table(), holds, quota);
        }
    }
}

impl Scheduler {
    /// For an option to change.
    pub fn shaping(&mut self) -> &mut Shaping {
        self.shaping.get_or_insert_default()
    }

    fn pace(&mut self) -> Option<&mut Pace> {
        self.shaping.as_mut()?.pace.as_mut()
    }

    /// Sends the grants that have waited for their pace back to their lanes.
    #[inline(never)]
    pub fn follow_pace<K>(&mut self, table: &mut TableAccess<'_, K>) {
        let Some(pace) = self.pace() else { return };
        table.read_clock();
        let now = table.now();
        while pace.forget_one(table, now) {
            table.step();
        }
        while let Some((lane, grant)) = self.pace().and_then(|pace| pace.next_due(table)) {
            self.push(lane, grant);
            table.step();
        }
    }

    /// Has `waker` woken when [`follow_pace`](Self::follow_pace) next has work.
    pub fn set_pace_timer(&mut self, now: Nanos, waker: &Waker) {
        self.pace().into_iter().for_each(|pace| pace.set_timer(now, waker));
    }

    pub fn forget_pace<K>(&mut self, table: &mut TableAccess<'_, K>) {
        while self.pace().is_some_and(|pace| pace.forget_one(table, Nanos::MAX)) {
            table.step();
        }
    }
}
