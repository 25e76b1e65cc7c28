//! A stuck key's records on disk.

use futures::StreamExt;
use lockset::LockSet;
use lockset::kafka::Message;
use lockset::kafka::rdkafka::message::{Header, Headers, OwnedHeaders, Timestamp};
use lockset::kafka::rdkafka::producer::BaseRecord;
use lockset::spill::Backlog;

use crate::support::{Cluster, OFTEN, next, run_until, until};

#[tokio::test]
async fn a_stuck_key_pauses_nothing_and_its_records_come_back_whole_and_in_order() {
    const EACH: i64 = 20_000;
    let cluster = Cluster::new().with_new_protocol();
    let topic = cluster.topic("t", 1).await;
    // A broker deletes records whose times are long past.
    let now = Timestamp::now().to_millis().unwrap();
    let texts: Vec<_> = (0..2 * EACH).map(|offset| offset.to_string()).collect();
    cluster.send(texts.iter().zip(0..).map(|(text, offset)| {
        let record = BaseRecord::to(&topic).timestamp(now + offset);
        let headers = (OwnedHeaders::new().insert(Header { key: "text", value: Some(text) }))
            .insert(Header { key: "none", value: None::<&str> });
        match offset % 4 {
            0 => record.key("held").payload(&**text).headers(headers),
            2 => record.key("held"),
            _ => record.key(text),
        }
    }));
    let keys = LockSet::new("keys");
    let held = keys.lock(b"held".to_vec()).await;
    let consumer = cluster.consumer().commit_interval(OFTEN).subscribe(&[&topic]).unwrap();
    let status = consumer.status();
    let lock = consumer.lock_by_key(&keys).max_waiting(2000);
    let mut outputs = lock.spill_to(&Backlog::temporary().unwrap()).process(8, async |it| it);
    for _ in 0..EACH {
        assert_eq!(next(&mut outputs).await.unwrap().offset() % 2, 1);
    }
    assert!(!status.is_paused() && keys.metrics().spilled as i64 > EACH - 2000);
    until(|| status.partitions()[0].committed == Some(0)).await;

    drop(held);
    for offset in (0..2 * EACH).step_by(2) {
        let message = next(&mut outputs).await.unwrap();
        assert_eq!((message.topic(), message.offset()), (&*topic, offset));
        assert_eq!(message.timestamp(), Timestamp::CreateTime(now + offset));
        let text = (offset % 4 == 0).then(|| texts[offset as usize].as_bytes());
        assert_eq!((message.key(), message.payload()), (Some(&b"held"[..]), text));
        let headers =
            message.headers().map(|all| all.iter().map(|it| (it.key, it.value)).collect());
        assert_eq!(headers, text.map(|text| vec![("text", Some(text)), ("none", None)]));
    }
    outputs.close().await.unwrap();
    assert_eq!(cluster.commit_of(&topic, 0), Some((2 * EACH, String::new())));
}

#[tokio::test]
#[ignore = "waits for a rebalance"]
async fn a_revoked_partitions_records_leave_the_disk_and_the_others_on_their_key_stay() {
    const EACH: u64 = 1000;
    let cluster = Cluster::new().with_new_protocol();
    let topic = cluster.topic("t", 2).await;
    let keys = ["held", "free"].repeat(EACH as usize);
    (0..2).for_each(|partition| cluster.produce(&topic, partition, &keys));
    let set = LockSet::new("keys");
    let held = set.lock(b"held".to_vec()).await;
    let consumer = cluster.consumer().subscribe(&[&topic]).unwrap();
    let status = consumer.status();
    let lock = consumer.lock_by_key(&set).max_waiting(100).spill_to(&Backlog::temporary().unwrap());
    let place = async |it: Message| (it.partition(), it.offset());
    let mut outputs = lock.process(8, place).map(Result::unwrap);
    for _ in 0..2 * EACH {
        next(&mut outputs).await;
    }

    let mut newcomer = cluster.offsets(&topic);
    assert_eq!(run_until(&mut outputs, || status.partitions().len() == 1).await, []);
    assert_eq!(run_until(&mut outputs, || set.metrics().waiting == EACH).await, []);
    assert_eq!(set.metrics().cancelled, EACH);
    let unfinished: Vec<_> = (0..2 * EACH as i64).step_by(2).collect();
    assert_eq!(newcomer.take(EACH as usize).await, unfinished);

    drop(held);
    let kept = status.partitions()[0].partition;
    let has_all = || status.partitions()[0].committed == Some(2 * EACH as i64);
    let expected: Vec<_> = unfinished.iter().map(|offset| (kept, *offset)).collect();
    assert_eq!(run_until(&mut outputs, has_all).await, expected);
    assert_eq!(set.metrics().spilled, 0);
}

#[test]
#[should_panic = "use `Backlog::temporary()`"]
fn a_backlog_that_lasts_is_refused() {
    let (cluster, directory) = (Cluster::mock(), tempfile::tempdir().unwrap());
    let backlog = Backlog::open(directory.path().join("backlog")).unwrap();
    let consumer = cluster.consumer().subscribe(&["topic"]).unwrap();
    drop(consumer.lock_by_key(&LockSet::new("keys")).spill_to(&backlog));
}
