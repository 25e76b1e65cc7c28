//! A limit in bytes on the records that wait.

use futures::{StreamExt, stream};

use crate::rig::*;
use crate::support::*;

const SIZE: usize = 16 << 10;

in_interfaces!([typed, chunks, pair, store_pair]:
    large_records_are_buffered_up_to_a_limit_in_bytes,
    a_record_larger_than_the_limit_still_runs
);

async fn large_records_are_buffered_up_to_a_limit_in_bytes(rig: Rig) {
    let input = stream::iter(0..2000).map(|n| record(n % 16, n / 16));
    let plan = Plan { max_bytes: Some((100 * SIZE, SIZE)), ..workers(64) };
    assert_eq!(done(rig.run(input, plan, takes(10))).count().await, 2000);
    let most = rig.metrics().peak_waiting;
    assert!((84..=100).contains(&most), "{most} records waited");
    rig.assert_idle().await;
}

async fn a_record_larger_than_the_limit_still_runs(rig: Rig) {
    let plan = Plan { max_bytes: Some((1, SIZE)), ..workers(8) };
    let outputs = done(rig.run(stream::iter([A1, A2, A3]), plan, takes(10)));
    assert_eq!(outputs.collect::<Vec<_>>().await, [A1, A2, A3]);
    assert_eq!((rig.now(), rig.metrics().peak_waiting), (30, 1));
}

#[cfg(feature = "arrow")]
#[tokio::test(start_paused = true)]
async fn large_rows_are_buffered_up_to_256_mib_by_default() {
    use std::sync::Arc;

    use arrow_array::{ArrayRef, FixedSizeBinaryArray, RecordBatch, UInt64Array};
    use lockset::arrow::BatchStreamExt;

    let batch = || {
        let keys = UInt64Array::from_iter_values((0..256).map(|row| row % 16));
        let payloads = FixedSizeBinaryArray::new(SIZE as i32, vec![0_u8; 256 * SIZE].into(), None);
        let columns: [(_, ArrayRef); 2] =
            [("key", Arc::new(keys)), ("payload", Arc::new(payloads))];
        RecordBatch::try_from_iter(columns)
    };
    let set = crate::rows::Set::new().set;
    let key = set.bind(&batch().unwrap().schema(), &["key"]).unwrap();
    let lock = stream::repeat_with(batch).lock_batches(key);
    let outputs = lock.process(64, |_| tokio::time::sleep(ms(100)));
    assert_eq!(soon(outputs.take(20).count()).await, 20);
    let most = set.metrics().peak_waiting as usize * SIZE;
    assert!((248 << 20..=260 << 20).contains(&most), "{} MiB waited", most >> 20);
}
