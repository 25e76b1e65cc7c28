//! The threads that keep a consumer in its group, whether or not its Lock is reading.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use futures::channel::oneshot;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{BorrowedMessage, Message as _};

use super::error::code_of;
use super::group::{Client, Member};
use super::inbox::{Delivery, lock};
use super::message::Batch;
use super::{ConsumerError, lag};

const IDLE_POLL: Duration = Duration::from_millis(50);
/// A pause throws away what librdkafka has fetched, so a Lock that is only slow is waited for,
/// with one poll after each wait to serve the group.
const WAIT_FOR_ROOM: Duration = Duration::from_millis(250);
const WAITS_BEFORE_PAUSE: u32 = 20;
/// How long a drop waits for the last commit.
const PATIENCE_AT_DROP: Duration = Duration::from_secs(5);

type Outcome = Result<(), ConsumerError>;

/// The running threads. Dropping it makes them commit and leave the group.
pub(super) struct Threads {
    pub member: Arc<Member>,
    /// Disconnects when they have ended. `None` once someone awaits `outcome` instead.
    ended: Option<std::sync::Mutex<mpsc::Receiver<()>>>,
    outcome: Option<oneshot::Receiver<Outcome>>,
}

impl Threads {
    pub fn start(
        client: Client,
        member: Arc<Member>,
        commit_interval: Duration,
    ) -> std::io::Result<Self> {
        let ((running, ended), (report, outcome)) = (mpsc::channel(), oneshot::channel());
        let shared = member.clone();
        thread::Builder::new().name("lockset-kafka".into()).spawn(move || {
            let _running = running;
            let outcome = catch_unwind(AssertUnwindSafe(|| run(&client, &shared, commit_interval)));
            if outcome.is_err() {
                shared.inbox.send(Delivery::Error(ConsumerError::Fatal(Code::Fail)));
            }
            drop(client);
            _ = report.send(outcome.unwrap_or(Err(ConsumerError::Fatal(Code::Fail))));
        })?;
        Ok(Self { member, ended: Some(ended.into()), outcome: Some(outcome) })
    }

    /// Takes over the wait from `drop`.
    pub fn outcome(&mut self) -> Option<oneshot::Receiver<Outcome>> {
        self.ended = None;
        self.outcome.take()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.member.inbox.close();
        if let Some(Ok(ended)) = self.ended.take().map(std::sync::Mutex::into_inner) {
            _ = ended.recv_timeout(PATIENCE_AT_DROP);
        }
    }
}

fn run(client: &Client, member: &Member, commit_interval: Duration) -> Outcome {
    thread::scope(|scope| {
        let _measuring = repeat(scope, lag::INTERVAL, || {
            let lag = lag::measure(client, &member.assignments());
            *lock(&member.lag) = lag;
        });
        // Only a blocking commit tells its outcome, and it can block for a whole session timeout.
        let committing = repeat(scope, commit_interval, || _ = member.commit(client));
        Poller { client, member, batch: None, waits: 0, has_failed: false }.run();
        drop(committing);
        let outcome = member.hand_over(client, &member.assignments());
        outcome.map_err(|error| ConsumerError::Commit(code_of(&error)))
    })
}

/// Does `work` on a new thread after each `pause`, until what this returns is dropped.
fn repeat<'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    pause: Duration,
    work: impl Fn() + Send + 'scope,
) -> mpsc::Sender<()> {
    let (running, stopped) = mpsc::channel();
    scope.spawn(move || {
        while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            work();
        }
    });
    running
}

struct Poller<'a> {
    client: &'a Client,
    member: &'a Member,
    batch: Option<Batch>,
    /// How many waits for room have run out in a row.
    waits: u32,
    /// After a fatal error, it only keeps the membership for the records that were read before.
    has_failed: bool,
}

impl Poller<'_> {
    fn run(&mut self) {
        while !self.member.inbox.is_closed() {
            if self.batch.is_none() {
                let must_pause = self.has_failed || self.is_blocked();
                self.member.set_paused(self.client, must_pause);
            }
            // No record waits for its batch to fill.
            let timeout = if self.batch.is_some() { Duration::ZERO } else { IDLE_POLL };
            match self.client.poll(timeout) {
                Some(Ok(message)) if !self.has_failed => self.add(&message),
                Some(Err(error)) if !self.has_failed => {
                    self.flush();
                    if let Some(error) = ConsumerError::from_poll(&error) {
                        self.has_failed = matches!(error, ConsumerError::Fatal(_));
                        self.member.inbox.send(Delivery::Error(error));
                    }
                }
                _ => self.flush(),
            }
        }
    }

    fn is_blocked(&mut self) -> bool {
        let inbox = &self.member.inbox;
        if self.member.is_paused.load(Ordering::Relaxed) {
            return !inbox.is_half_empty();
        }
        self.waits = if inbox.wait_for_room(WAIT_FOR_ROOM) { 0 } else { self.waits + 1 };
        self.waits >= WAITS_BEFORE_PAUSE
    }

    fn add(&mut self, message: &BorrowedMessage<'_>) {
        let (topic, partition) = (message.topic(), message.partition());
        let follows =
            self.batch.as_ref().is_some_and(|batch| batch.assignment.is(topic, partition));
        // Sending the last batch may fill the inbox, which is looked at only between batches.
        let must_look = !follows && self.batch.is_some();
        if !follows {
            self.flush();
            let Some(assignment) = self.member.assignment(topic, partition) else { return };
            self.batch = Some(Batch::new(assignment));
        }
        let Some(batch) = &mut self.batch else { return };
        batch.push(message);
        if batch.is_full() || must_look || self.waits > 0 {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if let Some(batch) = self.batch.take() {
            self.member.inbox.send(Delivery::Records(batch));
        }
    }
}
