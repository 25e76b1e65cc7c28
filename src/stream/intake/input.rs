//! Whether the input is open, and the drain that closes it.

use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::Instant;

use crate::metrics::Activity;
use crate::set::{Sleep, sleep};

pub(in crate::stream) enum Drain {
    Armed(BoxFuture<'static, ()>, Duration),
    /// The input is closed, and what is inside has until this ends.
    Finishing(Sleep),
}

pub(in crate::stream) struct InputState<E> {
    /// One comes out when the records before it have. Nothing is read until then, unless an earlier
    /// [stage](super::stages) has to be polled.
    pub errors: VecDeque<E>,
    pub was_last_an_error: bool,
    pub has_ended: bool,
    /// Whether the last round polled it and it had nothing more.
    pub is_dry: bool,
    pub waker: InputWaker,
    /// Whether it has ended, or a drain has begun.
    pub is_closed: bool,
    /// Whether it has been closed for not matching the checkpoint's snapshot, until that is reported.
    pub is_mismatched: bool,
    /// Set by an operator whose outputs are not being taken. Nothing is read meanwhile.
    pub is_held_up: bool,
    /// When the grace of a drain that has begun ends, if that is within the clock's range.
    pub deadline: Option<Instant>,
    pub drain: Option<Box<Drain>>,
}

impl<E> InputState<E> {
    pub fn new() -> Self {
        Self {
            errors: VecDeque::new(),
            has_ended: false,
            is_dry: false,
            waker: InputWaker::default(),
            was_last_an_error: false,
            is_closed: false,
            is_mismatched: false,
            is_held_up: false,
            deadline: None,
            drain: None,
        }
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        !self.is_closed && self.errors.is_empty()
    }

    /// Closes the input when a drain begins. Returns true, once, when its deadline passes.
    pub fn poll_drain(&mut self, waker: &Waker) -> bool {
        let Some(drain) = self.drain.as_deref_mut() else { return false };
        let cx = &mut Context::from_waker(waker);
        // The signal has to be heard even if the sections have spent the task's budget.
        if let Drain::Armed(signal, grace) = drain
            && pin!(tokio::task::unconstrained(signal)).poll(cx).is_ready()
        {
            self.deadline = Instant::now().checked_add(*grace);
            *drain = Drain::Finishing(sleep(*grace));
            self.is_closed = true;
        }
        let is_over = match drain {
            Drain::Armed(..) => false,
            Drain::Finishing(deadline) => Pin::new(deadline).poll(cx).is_ready(),
        };
        self.drain.take_if(|_| is_over).is_some()
    }
}

/// The waker that the input is polled with. It wakes the Lock's task, and notes the time, by which a
/// report can tell that the task has not polled the Lock since.
#[derive(Default)]
pub(in crate::stream) struct InputWaker(Option<(Waker, Waker)>);

impl InputWaker {
    #[inline(always)]
    pub fn for_task(&mut self, task: &Waker, activity: &Arc<Activity>) -> &Waker {
        self.0.take_if(|(known, _)| !known.will_wake(task));
        &self.0.get_or_insert_with(|| Relay::pair(task, activity)).1
    }
}

struct Relay {
    task: Waker,
    activity: Arc<Activity>,
}

impl Relay {
    #[cold]
    fn pair(task: &Waker, activity: &Arc<Activity>) -> (Waker, Waker) {
        (task.clone(), Arc::new(Self { task: task.clone(), activity: activity.clone() }).into())
    }
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.activity.note_input_ready();
        self.task.wake_by_ref();
    }
}
