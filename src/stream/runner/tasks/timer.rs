//! Looks after the queue while a task may be inside a long section.
//!
//! Tokio runs a woken task on the waker's own thread, next, and no other thread can take it from
//! there. So a task that was summoned can be stuck behind a long section, as all are behind a
//! [solo](super::solo) task's. The timer is on another thread, and summons one that is not.

use std::sync::Arc;
use std::time::Duration;

use super::{Shared, State};
use crate::set::call_after;

const INTERVAL: Duration = Duration::from_millis(1);

impl<K: Send + 'static, F: Future<Output: Send> + Send + 'static> Shared<K, F> {
    #[inline]
    pub(super) fn set_timer(self: &Arc<Self>, state: &mut State<K, F>) {
        // With one thread, nothing could run beside a long section anyway.
        if !state.has_timer && self.executor.shares_threads && self.executor.threads > 1 {
            state.has_timer = true;
            let shared = Arc::downgrade(self);
            call_after(INTERVAL, move || shared.upgrade().iter().for_each(Self::follow_timer));
        }
    }

    fn follow_timer(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.has_timer = false;
        if state.is_closed {
            return;
        }
        let (was_solo, has_queue) = (state.solo.take().is_some(), !state.queue.is_empty());
        if has_queue || state.summoned > 0 {
            self.set_timer(&mut state);
        }
        self.summon(state, usize::from(has_queue || was_solo));
        if was_solo {
            self.wake_operator();
        }
    }
}
