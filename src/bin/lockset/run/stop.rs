//! Stopping early: why, and how far it has gone.

use std::io::{self, IsTerminal};
use std::sync::{Arc, OnceLock};

use futures::{StreamExt, stream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Running,
    /// No job starts, and those that are running finish.
    Draining,
    /// The running jobs have finished, and nothing waits for a retry any longer.
    Drained,
    /// Running jobs and workers are killed.
    Ending,
    /// The rest of the input is not saved, and output that nobody takes is dropped.
    Leaving,
}

pub enum Cause {
    Signal(i32),
    OutputClosed,
    Trouble(String),
}

#[derive(Clone)]
pub struct Stop {
    stage: watch::Sender<Stage>,
    cause: Arc<OnceLock<Cause>>,
}

impl Stop {
    pub fn new() -> Self {
        Self { stage: watch::Sender::new(Stage::Running), cause: Arc::default() }
    }

    /// The first reason that there was to stop.
    pub fn cause(&self) -> Option<&Cause> {
        self.cause.get()
    }

    pub fn drain(&self, cause: Cause) {
        self.cause.get_or_init(|| cause);
        self.advance(Stage::Draining);
    }

    pub fn advance(&self, to: Stage) {
        self.stage.send_modify(|stage| *stage = to.max(*stage));
    }

    pub fn has_reached(&self, stage: Stage) -> bool {
        *self.stage.borrow() >= stage
    }

    pub fn reached(&self, stage: Stage) -> impl Future<Output = ()> + Send + use<> {
        let mut stages = self.stage.subscribe();
        async move { drop(stages.wait_for(|now| *now >= stage).await) }
    }

    /// Goes one stage further with each signal, and calls `on_first` for the first.
    pub fn on_signals(&self, on_first: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate(), SignalKind::quit()];
        // Under `nohup` neither is a terminal, and a hang-up must stay ignored.
        if io::stdout().is_terminal() || io::stderr().is_terminal() {
            kinds.push(SignalKind::hangup());
        }
        let mut signals = stream::SelectAll::new();
        for kind in kinds {
            let mut listener = signal(kind)?;
            signals.push(stream::poll_fn(move |cx| listener.poll_recv(cx)).map(move |()| kind));
        }
        let stop = self.clone();
        tokio::spawn(async move {
            let Some(kind) = signals.next().await else { return };
            stop.drain(Cause::Signal(kind.as_raw_value()));
            on_first();
            for stage in [Stage::Ending, Stage::Leaving] {
                signals.next().await;
                stop.advance(stage);
            }
        });
        Ok(())
    }
}
