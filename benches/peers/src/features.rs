//! Times the features that have no peer, on a small input and a large one, so that a cost which
//! grows with the input shows. Each figure is the median of five runs.

use std::future::{pending, ready};
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::{FutureExt, Stream, StreamExt, stream};
use lockset::backon::ConstantBuilder;
use lockset::{Checkpoint, LockSet, LockStreamExt, Locked};

const HOUR: Duration = Duration::from_secs(3600);
const MILLION: u64 = 1_000_000;

type Set = LockSet<u64>;

fn median(mut run: impl FnMut() -> Duration) -> Duration {
    let mut times = [(); 5].map(|()| run());
    times.sort();
    times[2]
}

fn row(name: &str, job: impl AsyncFn(&Set, u64)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let [small, large] = [10_000, MILLION].map(|count| {
        let time = median(|| {
            let (set, start) = (Set::new("bench"), Instant::now());
            runtime.block_on(job(&set, count));
            start.elapsed()
        });
        time.as_nanos() / u128::from(count)
    });
    println!("| {name} | {small} | {large} |");
}

async fn drain(stream: impl Stream) {
    stream.for_each(|item| ready(drop(black_box(item)))).await;
}

/// A fifth of the records share 16 keys, and the rest have one each.
fn key(record: &u64) -> u64 {
    if record.is_multiple_of(5) { record % 16 } else { record + 16 }
}

fn main() {
    println!("| ns a record | 10,000 records | 1,000,000 |\n|---|--:|--:|");
    let lock = |set: &Set, count| stream::iter(0..count).lock_by(set, key);
    row("`process`", async |set, n| drain(lock(set, n).process(256, ready)).await);
    row("`try_process`", async |set, n| {
        drain(lock(set, n).try_process(256, |record, _| ready(Ok::<_, ()>(record)))).await;
    });
    row("`shared_if`", async |set, n| {
        drain(lock(set, n).shared_if(|record, _| record % 3 > 0).process(256, ready)).await;
    });
    row("`in_chunks`", async |set, n| drain(lock(set, n).in_chunks(64).process(256, ready)).await);
    row("`max_wait`", async |set, n| drain(lock(set, n).max_wait(HOUR).process(256, ready)).await);
    row("`drain_on`", async |set, n| {
        drain(lock(set, n).drain_on(pending::<()>(), HOUR).process(256, ready)).await;
    });
    row("`in_input_order`", async |set, n| {
        drain(lock(set, n).process(256, ready).in_input_order(4096)).await;
    });
    row("`checkpoint`", async |set, n| {
        drain(lock(set, n).process(256, ready).checkpoint(&Checkpoint::new(), |n| *n)).await;
    });
    row("`retry`, every record once", async |set, n| {
        let tries = lock(set, n).try_process(256, |_, attempt| {
            ready(if attempt.number() == 1 { Err(()) } else { Ok(()) })
        });
        drain(tries.retry(ConstantBuilder::new().with_delay(Duration::ZERO), |_| true)).await;
    });
    row("refusal, every record", async |set, n| {
        let _stuck = (set.try_lock(0), set.lock(0).enqueue());
        drain(stream::iter(0..n).lock_by(set, |_| 0).max_waiting_per_key(1)).await;
    });
    row("`detach` and `unlock_by_token`", async |set, n| {
        let requests = lock(set, n).map(Locked::detach);
        drain(requests.unlock_by_token(set, |(record, token)| (key(record), *token))).await;
    });
    row("holds, all live at once", async |set, n| {
        drop(stream::iter(0..n).lock_by(set, |n| *n).collect::<Vec<_>>().await);
    });
    row("leases, all live at once", async |set, n| {
        drop(stream::iter(0..n).lock_by(set, |n| *n).lease(HOUR).collect::<Vec<_>>().await);
    });
    row("guards, all queued on one key", async |set, n| {
        for place in (0..n).map(|_| set.lock(0).enqueue()).collect::<Vec<_>>() {
            drop(place.await);
        }
    });
    report_on_a_large_set();
}

/// How long a report keeps another thread, and another task, from going on.
fn report_on_a_large_set() {
    let set = Set::new("bench");
    let held: Vec<_> = (0..MILLION).map(|key| set.try_lock(key)).collect();
    let mut waiting =
        stream::iter(0..MILLION).lock_by(&set, |n| *n).max_waiting(2 * MILLION as usize);
    while set.metrics().waiting < MILLION {
        assert!(waiting.next().now_or_never().is_none());
    }

    let time = |job: &dyn Fn()| {
        median(|| {
            let start = Instant::now();
            job();
            start.elapsed()
        })
    };
    let whole = time(&|| drop(black_box(set.report())));
    let thread = median(|| {
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(5));
                black_box(set.report());
                is_done.store(true, Ordering::Relaxed);
            });
            longest_gap(|| {
                black_box(set.try_lock(MILLION));
                is_done.load(Ordering::Relaxed)
            })
        })
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let task = median(|| {
        runtime.block_on(async {
            let (mut reports, mut longest) = (set.reports(HOUR), Duration::ZERO);
            let poll_once = |cx: &mut std::task::Context<'_>| {
                let start = Instant::now();
                let polled = reports.poll_next_unpin(cx);
                longest = longest.max(start.elapsed());
                polled
            };
            std::future::poll_fn(poll_once).await;
            longest
        })
    });
    println!(
        "\nWith a million keys held and a million records waiting, a report takes {whole:.1?}."
    );
    println!("`report()` holds up another thread for {thread:.0?} at the longest.");
    println!("`reports()` holds up its own thread for {task:.0?} at the longest.");
    drop((waiting, held));
}

/// The longest time that `step` took, called until it returns true.
fn longest_gap(mut step: impl FnMut() -> bool) -> Duration {
    let mut longest = Duration::ZERO;
    loop {
        let start = Instant::now();
        let is_done = step();
        longest = longest.max(start.elapsed());
        if is_done {
            return longest;
        }
    }
}
