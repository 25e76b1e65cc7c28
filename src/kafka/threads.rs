//! The threads that keep a consumer in its group, whether or not its Lock is reading.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use futures::channel::oneshot;
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};

use super::error::code_of;
use super::group::{Client, Member};
use super::inbox::lock;
use super::outage::Outage;
use super::{ConsumerError, lag, offsets, poller};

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
    pub fn start(client: Client, member: Arc<Member>) -> std::io::Result<Self> {
        let ((running, ended), (report, outcome)) = (mpsc::channel(), oneshot::channel());
        let shared = member.clone();
        thread::Builder::new().name("lockset-kafka".into()).spawn(move || {
            let _running = running;
            let outcome = catch_unwind(AssertUnwindSafe(|| run(&client, &shared)));
            if outcome.is_err() {
                shared.report(ConsumerError::Fatal(Code::Fail));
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

fn run(client: &Client, member: &Member) -> Outcome {
    let [reading, commits] = [(); 2].map(|()| Outage::new(member.settings.patience));
    let report = |error: Option<_>| error.into_iter().for_each(|error| member.report(error));
    thread::scope(|scope| {
        let _measuring = repeat(scope, lag::INTERVAL, || {
            let assignments = member.assignments();
            let lag = lag::measure(client, &assignments);
            *lock(&member.lag) = lag.clone().ok().flatten();
            // librdkafka has no error for a group without a coordinator, or a leaderless partition.
            let answer = match assignments[..] {
                [] => ask_coordinator(client, member),
                _ => lag.map(drop),
            };
            let answer = answer.inspect_err(|error| reading.note_silence(code_of(error)));
            report(reading.check(|| answer.is_ok(), ConsumerError::Unavailable));
        });
        // Only a blocking commit tells its outcome, and it can block for a whole session timeout.
        let committing = repeat(scope, member.settings.commit_interval, || {
            _ = member.commit(client).inspect_err(|error| commits.note_failure(code_of(error)));
            report(commits.check(|| true, ConsumerError::Commit));
        });
        poller::run(client, member, &reading);
        drop(committing);
        let outcome = member.hand_over(client, &member.assignments());
        outcome.map_err(|error| ConsumerError::Commit(code_of(&error)))
    })
}

/// Fails unless the group's coordinator answers. A refusal is an answer too.
fn ask_coordinator(client: &Client, member: &Member) -> KafkaResult<()> {
    let any = member.settings.topics.first().map(|topic| (topic.as_str(), 0));
    match client.committed_offsets(offsets::list(any, Offset::Invalid)?, lag::INTERVAL) {
        Err(error) if ConsumerError::from_client(client, &error).is_none() => Err(error),
        _ => Ok(()),
    }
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
