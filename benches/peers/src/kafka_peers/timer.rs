//! Ends sections on a thread, as the JVM's scheduled executor does. Tokio's timer would round each
//! up to a millisecond, and so give lockset longer sections than its peers.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

pub struct Timer(mpsc::Sender<(Instant, oneshot::Sender<()>)>);

impl Timer {
    pub fn start() -> Self {
        let (sender, requests) = mpsc::channel();
        std::thread::spawn(move || {
            let mut due = BTreeMap::<(Instant, u64), oneshot::Sender<()>>::new();
            for serial in 0.. {
                let now = Instant::now();
                while let Some(first) = due.first_entry().filter(|first| first.key().0 <= now) {
                    _ = first.remove().send(());
                }
                let wait = due.keys().next().map_or(Duration::MAX, |(end, _)| *end - now);
                match requests.recv_timeout(wait) {
                    Ok((end, wake)) => _ = due.insert((end, serial), wake),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        Self(sender)
    }

    pub async fn sleep(&self, length: Duration) {
        let (wake, woken) = oneshot::channel();
        self.0.send((Instant::now() + length, wake)).unwrap();
        woken.await.unwrap();
    }
}
