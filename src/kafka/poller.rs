//! The loop that polls librdkafka, and sends its records to the Lock.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Message as _};

use super::error::code_of;
use super::fingerprint::Fingerprint;
use super::group::{Client, Member};
use super::inbox::Delivery;
use super::message::Batch;
use super::outage::Outage;
use super::{ConsumerError, offsets};

const IDLE_POLL: Duration = Duration::from_millis(50);
/// A pause throws away what librdkafka has fetched, so a Lock that is only slow is waited for,
/// with one poll after each wait to serve the group.
const WAIT_FOR_ROOM: Duration = Duration::from_millis(250);
const WAITS_BEFORE_PAUSE: u32 = 20;
/// How often it looks for what no record tells of, and how long a broker may hold that up.
const UPKEEP: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_secs(1);

/// Polls until the Lock has gone. Failures that pass as a rule go to `outage`.
pub(super) fn run(client: &Client, member: &Member, outage: &Outage) {
    let (batch, waits, is_prefetch_unbounded, has_left) = Default::default();
    let upkeep_at = Instant::now();
    Poller { client, member, outage, batch, waits, is_prefetch_unbounded, upkeep_at, has_left }
        .run();
}

struct Poller<'a> {
    client: &'a Client,
    member: &'a Member,
    outage: &'a Outage,
    batch: Option<Batch>,
    /// How many waits for room have run out in a row.
    waits: u32,
    /// Set while the records are such that librdkafka would fetch gigabytes during those waits.
    is_prefetch_unbounded: bool,
    upkeep_at: Instant,
    /// Whether it has left the group, to join it again.
    has_left: bool,
}

impl Poller<'_> {
    fn run(&mut self) {
        let Self { client, member, .. } = *self;
        while !member.inbox.is_closed() {
            if self.batch.is_none() {
                self.upkeep();
                member.set_paused(client, member.has_failed() || self.is_blocked());
            }
            // No record waits for its batch to fill.
            let timeout = if self.batch.is_some() { Duration::ZERO } else { IDLE_POLL };
            let mut polled = client.poll(timeout);
            if member.must_rewind.load(Ordering::Relaxed) {
                self.rewind(&mut polled);
            }
            match polled {
                Some(Ok(message)) if !member.has_failed() => self.add(&message),
                Some(Err(KafkaError::PartitionEOF(_))) => self.flush(),
                Some(Err(error)) => {
                    self.flush();
                    match ConsumerError::from_client(client, &error) {
                        Some(error) => member.report(error),
                        None => self.outage.note_failure(code_of(&error)),
                    }
                }
                _ => self.flush(),
            }
        }
    }

    fn upkeep(&mut self) {
        if self.upkeep_at.elapsed() < UPKEEP || self.member.has_failed() {
            return;
        }
        self.member.pass_markers(self.client);
        self.look_for_losses();
        for mismatched in self.member.assignments().iter().filter(|it| it.is_mismatched()) {
            self.member.restart(self.client, mismatched);
        }
        self.rejoin();
        self.upkeep_at = Instant::now();
    }

    /// Reports a loss even if retention has left no record to show it.
    fn look_for_losses(&self) {
        let mut reset = self.member.assignments();
        reset.retain(|assignment| assignment.is_at_a_reset());
        let names = reset.iter().map(|assignment| assignment.name());
        let Ok(beginnings) = offsets::of_log(self.client, names, Offset::Beginning, TIMEOUT) else {
            return;
        };
        for assignment in reset {
            let Some(beginning) = offsets::find(&beginnings, &assignment) else { continue };
            assignment.pass_to(beginning).into_iter().for_each(|loss| self.member.report(loss));
            assignment.note_beginning(beginning);
        }
    }

    fn rejoin(&mut self) {
        let Self { client, member, .. } = *self;
        let topics = &member.settings.topics;
        if member.must_rejoin.swap(false, Ordering::Relaxed) {
            tracing::warn!(?topics, "joining the group again");
            client.unsubscribe();
            self.has_left = true;
        // A subscription that came sooner would only cancel the leaving.
        } else if self.has_left && client.assignment().is_ok_and(|it| it.count() == 0) {
            let topics: Vec<_> = topics.iter().map(String::as_str).collect();
            self.has_left = client.subscribe(&topics).is_err();
        }
    }

    /// Goes back for the records that librdkafka has dropped. `polled` may be from past them.
    #[cold]
    fn rewind(&mut self, polled: &mut Option<Result<BorrowedMessage<'_>, KafkaError>>) {
        self.member.must_rewind.store(false, Ordering::Relaxed);
        for assignment in self.member.assignments() {
            let Some(offset) = assignment.take_rewind() else { continue };
            polled.take_if(|it| {
                it.as_ref().is_ok_and(|it| assignment.is(it.topic(), it.partition()))
            });
            let (topic, partition) = assignment.name();
            if let Err(error) = self.client.seek(topic, partition, offset, None) {
                self.member.report(ConsumerError::Fatal(code_of(&error)));
            }
        }
    }

    fn is_blocked(&mut self) -> bool {
        let inbox = &self.member.inbox;
        if self.member.is_paused.load(Ordering::Relaxed) {
            return !inbox.is_half_empty();
        }
        if self.is_prefetch_unbounded {
            return !inbox.wait_for_room(Duration::ZERO);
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
        if !batch.assignment.admits(message.offset(), || Fingerprint::of(message)) {
            return self.flush();
        }
        let (position, loss) = batch.assignment.deliver(message.offset());
        loss.into_iter().for_each(|loss| self.member.report(loss));
        batch.push(message, position);
        if batch.is_full() || must_look || self.waits > 0 {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if let Some(batch) = self.batch.take()
            && let Some(last) = batch.fingerprint()
        {
            self.is_prefetch_unbounded = batch.has_large_headers_or_keys();
            batch.assignment.note_last(last);
            self.member.inbox.send(Delivery::Records(batch));
        }
    }
}
