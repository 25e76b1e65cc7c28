//! The signals that would otherwise end this process.

use std::io;

use futures::StreamExt;
use futures::stream::{self, BoxStream, SelectAll};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

const CAUGHT: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

pub struct Signals(SelectAll<BoxStream<'static, Signal>>);

impl Signals {
    /// One that is ignored, as under `nohup`, stays so here and in children.
    pub fn catch() -> io::Result<Self> {
        let (mut caught, ignored) = (SelectAll::new(), ignored().unwrap_or(0));
        for kind in CAUGHT.into_iter().filter(|kind| ignored >> (kind.as_raw() - 1) & 1 == 0) {
            let mut listener = signal(SignalKind::from_raw(kind.as_raw()))?;
            caught.push(
                stream::poll_fn(move |cx| listener.poll_recv(cx)).map(move |()| kind).boxed(),
            );
        }
        Ok(Self(caught))
    }

    pub async fn next(&mut self) -> Signal {
        match self.0.next().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }
}

/// A bit for each ignored signal, where the system shows them. `sigaction` would need `unsafe`.
fn ignored() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}
