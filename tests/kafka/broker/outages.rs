//! Brokers that are killed, restarted or lose the end of their log. Each test has its own.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::future::{pending, ready};
use std::path::PathBuf;
use std::time::Duration;

use futures::StreamExt;
use lockset::kafka::rdkafka::producer::{BaseRecord, DefaultProducerContext, ThreadedProducer};
use lockset::kafka::{ConsumerError, Message};
use lockset::{Error, LockSet};
use tokio::time::sleep;

use super::Brokers;
use crate::support::{Cluster, next, offset_unless_stuck, until};

const KEYS: u32 = 20;
const PARTITIONS: i32 = 6;

/// Runs `outage` while records flow to a group of two members under each protocol. Each group must
/// finish every record, start none before its key's last had finished, and commit them all.
async fn survive(cluster: &Cluster, outage: impl Future<Output = ()>) {
    let topic = cluster.topic("t", PARTITIONS).await;
    let groups = cluster.with_each_protocol();
    // For each group and key, how many of its records have finished.
    let finished = &RefCell::new(HashMap::<(usize, Vec<u8>), u32>::new());
    let (mut members, mut statuses) = (Vec::new(), Vec::new());
    for group in [0, 0, 1, 1] {
        let consumer = groups[group].consumer().subscribe(&[&topic]).unwrap();
        statuses.push(consumer.status());
        let lock = consumer.lock_by_key(&LockSet::new("keys"));
        members.push(lock.process(8, move |message| async move {
            let number: u32 = str::from_utf8(message.payload().unwrap()).unwrap().parse().unwrap();
            let key = (group, message.key().unwrap().to_vec());
            assert!(number <= *finished.borrow_mut().entry(key.clone()).or_default());
            sleep(Duration::from_millis(2)).await;
            finished.borrow_mut().entry(key).and_modify(|count| *count = (number + 1).max(*count));
        }));
    }
    let outputs = futures::stream::select_all(members).for_each(async |output| match output {
        Ok(()) | Err(Error::Input(ConsumerError::Unavailable(_) | ConsumerError::Commit(_))) => {}
        Err(error) => panic!("{error}"),
    });

    let mut config = cluster.brokers.clone();
    let producer: ThreadedProducer<DefaultProducerContext> =
        config.set("enable.idempotence", "true").set("message.timeout.ms", "0").create().unwrap();
    let rounds = Cell::new(0);
    let traffic = async {
        loop {
            let number = rounds.replace(rounds.get() + 1).to_string();
            for key in (0..KEYS).map(|key| key.to_string()) {
                producer.send(BaseRecord::to(&topic).key(&key).payload(&number)).unwrap();
            }
            sleep(Duration::from_millis(100)).await;
        }
    };
    let have_finished = |count: u32| {
        let finished = finished.borrow();
        finished.len() == 2 * KEYS as usize && finished.values().all(|done| *done >= count)
    };
    let story = async {
        let outage = async {
            until(|| have_finished(5)).await;
            outage.await;
            let after = rounds.get() + 5;
            until(|| have_finished(after)).await;
        };
        tokio::select! { () = outage => {}, () = traffic => {} }
        until(|| have_finished(rounds.get())).await;
        let committed = |pair: &[lockset::kafka::Status]| -> i64 {
            pair.iter().flat_map(|it| it.partitions()).filter_map(|it| it.committed).sum()
        };
        let sent = i64::from(rounds.get() * KEYS);
        until(|| statuses.chunks(2).all(|pair| committed(pair) == sent)).await;
    };
    tokio::select! { () = story => {}, () = outputs => panic!("the streams ended") }
}

/// A partition, and the length that its file is cut back to.
struct Truncation {
    topic: String,
    file: PathBuf,
    length: u64,
}

impl Truncation {
    /// It has `kept` records with this payload, and then five that will be lost.
    async fn new(brokers: &Brokers, name: &str, kept: usize, payload: &str) -> Self {
        let cluster = brokers.cluster();
        let topic = cluster.topic(name, 1).await;
        let file = brokers.directory.join(format!("1/data/{topic}-0/{:020}.log", 0));
        cluster.send((0..kept).map(|_| BaseRecord::to(&topic).key("kept").payload(payload)));
        let length = file.metadata().unwrap().len();
        cluster.produce(&topic, 0, &["lost"; 5]);
        Self { topic, file, length }
    }

    fn cut(&self) {
        File::options().write(true).open(&self.file).unwrap().set_len(self.length).unwrap();
    }
}

#[tokio::test]
#[ignore = "starts Apache Kafka"]
async fn a_broker_that_is_killed_and_loses_the_end_of_a_log_makes_no_group_skip_a_record() {
    const MANY: i64 = 600;
    let brokers = Brokers::start(1).await;
    let cluster = brokers.cluster();
    let short = Truncation::new(&brokers, "short", 5, "").await;
    let long = Truncation::new(&brokers, "long", MANY as usize, &"x".repeat(100_000)).await;
    let [between_owners, running] = cluster.with_each_protocol();
    assert_eq!(between_owners.offsets(&short.topic).take(10).await.len(), 10);
    assert_eq!(between_owners.committed(&short.topic, 0), Some(10));
    let mut running = running.offsets(&short.topic);
    assert_eq!(running.take(10).await.len(), 10);
    // This one's commit is before the truncation, and its snapshot reaches past it.
    let with_snapshot = brokers.cluster();
    let lock = with_snapshot.consumer().subscribe(&[&short.topic]).unwrap();
    let mut outputs = lock.lock_by(&LockSet::new("all"), Message::offset).process(8, async |it| {
        if it.offset() == 0 {
            pending::<()>().await;
        }
    });
    assert_eq!(outputs.by_ref().take(9).filter(|it| ready(it.is_ok())).count().await, 9);
    outputs.close().await.unwrap();
    // librdkafka has fetched all of this one's log, and still has most of it at the truncation.
    let mut slow = brokers.cluster().with_new_protocol();
    slow.config.set("queued.max.messages.kbytes", "100000");
    let slow = slow.consumer().subscribe(&[&long.topic]).unwrap();
    let mut slow =
        slow.lock_by(&LockSet::new("all"), |_| ()).max_waiting(1).process(1, offset_unless_stuck);
    let mut slowly_read = HashSet::new();

    let outage = async {
        brokers.run("stop", &[]).await;
        [&short, &long].into_iter().for_each(Truncation::cut);
        brokers.run("start", &[]).await;
    };
    let reading = async {
        loop {
            slowly_read.extend(next(&mut slow).await);
            sleep(Duration::from_millis(250)).await;
            if slowly_read.len() == MANY as usize {
                pending::<()>().await;
            }
        }
    };
    tokio::select! { () = survive(&cluster, outage) => {}, () = reading => {} }

    [&short, &long].iter().for_each(|log| cluster.produce(&log.topic, 0, &["regrown"; 10]));
    assert_eq!(between_owners.offsets(&short.topic).take(5).await, [5, 6, 7, 8, 9]);
    let lock = with_snapshot.consumer().subscribe(&[&short.topic]).unwrap();
    let mut outputs =
        lock.lock_by(&LockSet::new("all"), Message::offset).process(1, offset_unless_stuck);
    for offset in 0..15 {
        assert_eq!(next(&mut outputs).await.unwrap(), offset);
    }
    let mut read = Vec::new();
    while read.last() != Some(&14) {
        read.extend(running.next().await);
    }
    assert!(read.ends_with(&Vec::from_iter(5..15)), "{read:?}");
    while !slowly_read.contains(&(MANY + 9)) {
        slowly_read.extend(next(&mut slow).await);
    }
    assert_eq!(slowly_read.len() as i64, MANY + 10);
}

#[tokio::test]
#[ignore = "starts three brokers of Apache Kafka, and takes minutes"]
async fn three_brokers_change_leaders_and_restart_in_turn_and_no_record_is_lost() {
    let brokers = Brokers::start(3).await;
    let cluster = brokers.cluster();
    let admin = cluster.admin();
    let leads = |broker| {
        let topic = format!("{}-t", cluster.name);
        let metadata = admin.inner().fetch_metadata(Some(&topic), Duration::from_secs(1)).ok()?;
        Some(metadata.topics()[0].partitions().iter().any(|it| it.leader() == broker))
    };
    let outage = async {
        assert_eq!(leads(1), Some(true));
        brokers.run("stop", &["1"]).await;
        until(|| leads(1) == Some(false)).await;
        brokers.run("start", &[]).await;
        brokers.run("roll", &[]).await;
    };
    survive(&cluster, outage).await;
}
