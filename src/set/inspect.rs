//! Looking into a set from outside: reports, holders and release by force.

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use tokio::time::MissedTickBehavior;
use tokio_stream::wrappers::IntervalStream;

use super::{Key, LockSet, TableAccess};
use crate::metrics::{Holder, KeyState, OperatorView, Report, Survey, slices};
use crate::table::Forced;

impl<K: Key + Clone> LockSet<K> {
    /// Says whether the set is keeping up and, if not, why, on which key and how long is left.
    ///
    /// It scans the set, in pieces of some tens of microseconds between which other threads go on.
    ///
    /// ```
    /// use std::time::Duration;
    /// use lockset::{LockSet, Verdict};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let _forgotten = accounts.lock(7).await;
    /// let _waiting = accounts.lock(7).enqueue();
    /// tokio::time::sleep(Duration::from_secs(30)).await;
    ///
    /// let report = accounts.report();
    /// assert!(matches!(&report.verdict, Verdict::Stalled { holder, .. } if holder.key == 7));
    /// println!("{report}");
    /// # }
    /// ```
    pub fn report(&self) -> Report<K> {
        self.report_with(K::clone)
    }

    /// A [report](Self::report) now, and then one every `period`. It lets other tasks run between
    /// the pieces of each scan, and ends when the set has been dropped.
    ///
    /// # Panics
    ///
    /// If `period` is zero, or outside a Tokio runtime.
    pub fn reports(
        &self,
        period: Duration,
    ) -> impl Stream<Item = Report<K>> + Send + Unpin + use<K> {
        self.reports_with(period, K::clone)
    }

    /// Who holds a key, and how many wait for it.
    pub fn check(&self, key: &K) -> KeyState<K> {
        self.check_with(key, K::clone)
    }

    /// Every held key with its holder, age and queue, oldest first. Like a report it is gathered
    /// in pieces, so a hold that begins or ends meanwhile may or may not be listed.
    pub fn holders(&self) -> Vec<Holder<K>> {
        self.holders_with(K::clone)
    }
}

impl<K: Key> LockSet<K> {
    /// Takes a key from its holders, with the other keys that they hold it with. With a `token`
    /// it takes only that hold, and so never the successor of one that you have just looked at.
    ///
    /// A guard or a [`Locked`](crate::Locked) is not stopped, but can ask or await whether it has
    /// lost its keys. A section of `process` is cancelled first.
    ///
    /// ```
    /// use lockset::{Forced, LockSet};
    ///
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let stuck = accounts.try_lock(7).unwrap();
    /// assert_eq!(accounts.force_release(&7, Some(stuck.token())), Forced::Released);
    /// assert!(stuck.is_lost());
    /// ```
    pub fn force_release(&self, key: &K, token: Option<u64>) -> Forced {
        let key = self.hash(key);
        self.table().force(&key, token)
    }

    /// Publishes the set's measurements to the recorder of the `metrics` crate. Call it before
    /// each scrape. The series are listed in `docs/backpressure.md`.
    #[cfg(feature = "metrics")]
    pub fn export_metrics(&self) {
        let report = self.report_with(|_| ());
        let mut table = self.table();
        let state = table.state();
        let times = state.history.take_unexported(&state.table);
        drop(table);
        self.shared.exporter.lock().export(&report, times);
    }

    pub(crate) fn check_with<D>(&self, key: &K, show: impl Fn(&K) -> D) -> KeyState<D> {
        let key = self.hash(key);
        let mut table = self.shared.table_now();
        let state = table.state();
        let (holds, waiting) = state.table.look_up(&key);
        let holders = holds.iter().map(|hold| state.history.holder(&state.table, hold, &show));
        KeyState { holders: holders.collect(), waiting: waiting.into() }
    }

    pub(crate) fn holders_with<D>(&self, show: impl Fn(&K) -> D) -> Vec<Holder<D>> {
        let mut holders = Vec::new();
        let mut table = self.shared.table_now();
        let end = table.end();
        for ids in slices().take_while(|ids| ids.start < end) {
            let state = table.state();
            let holds = state.table.holds_in(ids.start..ids.end.min(end));
            holders.extend(holds.map(|hold| state.history.holder(&state.table, &hold, &show)));
            table.take_break();
        }
        drop(table);
        holders.sort_by_key(|holder| holder.token);
        holders
    }

    pub(crate) fn report_with<D: Clone>(&self, show: impl Fn(&K) -> D) -> Report<D> {
        self.shared.table_now().report(self.name(), show)
    }

    pub(crate) fn reports_with<
        D: Clone + Send + 'static,
        F: Fn(&K) -> D + Clone + Send + Sync + 'static,
    >(
        &self,
        period: Duration,
        show: F,
    ) -> impl Stream<Item = Report<D>> + Send + Unpin + use<K, D, F> {
        let mut ticks = tokio::time::interval(period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let set = Arc::downgrade(&self.shared);
        let reports =
            tokio_stream::StreamExt::map_while(IntervalStream::new(ticks), move |_| set.upgrade());
        Box::pin(reports.then(move |set| {
            let show = show.clone();
            async move {
                let mut survey = Survey::new();
                while !set.table_now().survey(&set.name, &mut survey, &show) {
                    tokio::task::yield_now().await;
                }
                survey.finish()
            }
        }))
    }
}

impl<K> TableAccess<'_, K> {
    pub(super) fn report<D: Clone>(mut self, name: &str, show: impl Fn(&K) -> D) -> Report<D> {
        let mut survey = Survey::new();
        while !self.survey(name, &mut survey, &show) {
            self.take_break();
        }
        drop(self);
        survey.finish()
    }

    fn survey<D: Clone>(
        &mut self,
        name: &str,
        survey: &mut Survey<D>,
        show: impl Fn(&K) -> D,
    ) -> bool {
        let state = self.state();
        let operator = |client| OperatorView {
            is_runnable: (state.operators.get(&client).filter(|operator| operator.runs_sections))
                .map(|operator| operator.signal.is_awake()),
            held_back_keys: state.held_back.get(&client).map_or(0, |keys| keys.after_failures),
        };
        survey.step(name, &state.table, &mut state.history, show, operator)
    }
}
