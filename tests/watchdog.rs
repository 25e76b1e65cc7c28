//! The watchdog's warnings. It runs on a thread of its own, so these tests use the real clock, one
//! global subscriber and, but for one, no Tokio runtime.

use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt, stream};
use lockset::{Checkpoint, LockSet, LockStreamExt};

const SECRET: &str = "alice@example.com";
static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The tests share the process's one watchdog, so they take turns.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| tracing_subscriber::fmt().with_ansi(false).with_writer(|| Log).init());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    LOG.lock().unwrap().clear();
    turn
}

fn impatient(name: &str) -> LockSet<&'static str> {
    LockSet::new(name).with_stall_after(Duration::from_millis(20))
}

fn wait_until(what: &str, is_so: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(60), "never saw {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn lines_about(set: &str) -> Vec<String> {
    let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
    assert!(!log.contains(SECRET), "{log}");
    log.lines().filter(|line| line.contains(&format!("set={set:?}"))).map(str::to_owned).collect()
}

fn first_warning(set: &str) -> String {
    wait_until("a warning", || !lines_about(set).is_empty());
    let line = lines_about(set).remove(0);
    assert!(line.contains("WARN lockset:"), "{line}");
    line
}

/// Returns once the watchdog has made another full round.
fn wait_for_a_patrol(name: &str) {
    let set = impatient(name);
    let _stall = (set.try_lock(SECRET), set.lock(SECRET).enqueue());
    first_warning(name);
}

#[test]
fn gathering_records_before_the_unlock_is_not_a_silent_hang() {
    let _turn = take_turn();
    let (chunked, collected) = (impatient("chunked"), impatient("collected"));
    let lock = |set| stream::iter([SECRET; 3]).lock_by(set, |key| *key).named("credits");
    let mut chunks = lock(&chunked).chunks(100);
    let mut all = lock(&collected).collect::<Vec<_>>();
    assert!(chunks.next().now_or_never().is_none() && (&mut all).now_or_never().is_none());

    for line in ["chunked", "collected"].map(first_warning) {
        assert!(line.contains("downstream of its Lock") && line.contains("`chunks` or `collect`"));
        assert!(line.contains(r#"lock="credits" finding="stalled" waiting=2"#), "{line}");
    }
}

#[test]
fn a_full_buffer_and_a_stall_are_each_logged_once_while_they_last() {
    let _turn = take_turn();
    let set = impatient("full");
    let _stuck = set.try_lock(SECRET);
    let mut lock = stream::repeat(SECRET).lock_by(&set, |key| *key).named("credits").max_waiting(5);
    assert!(lock.next().now_or_never().is_none());

    wait_until("both warnings", || lines_about("full").len() >= 2);
    wait_for_a_patrol("later");
    wait_for_a_patrol("later still");
    let [stall, full] = &lines_about("full")[..] else { panic!("{:?}", lines_about("full")) };
    assert!(full.contains("the Lock is full") && full.contains(r#"lock="credits""#), "{full}");
    assert!(stall.contains("held by a guard"), "{stall}");
}

#[test]
fn a_buffer_that_was_full_between_patrols_is_logged_and_a_short_wait_is_not() {
    let _turn = take_turn();
    let (refusing, healthy) = (LockSet::new("refusing"), LockSet::new("healthy"));
    let _short_wait = (healthy.try_lock(SECRET), healthy.lock(SECRET).enqueue());
    let _stuck = refusing.try_lock(SECRET);
    let lock = stream::iter([SECRET; 3]).lock_by(&refusing, |key| *key).max_waiting(1);
    assert!(lock.refuse_when_full().next().now_or_never().unwrap().unwrap().is_err());

    assert!(first_warning("refusing").contains("a Lock is full"));
    assert_eq!(lines_about("healthy"), [""; 0]);
}

#[test]
fn outages_in_which_no_record_waits_are_logged() {
    let _turn = take_turn();
    let sets = ["hung", "failing", "frozen", "unpolled"]
        .map(|name| LockSet::<u64>::new(name).with_stall_after(Duration::from_millis(20)));
    let lock = |set| stream::iter(0..10).chain(stream::pending()).lock_by(set, |n| *n);
    let mut hung = lock(&sets[0]).process(64, |_| std::future::pending::<()>());
    let mut failing = lock(&sets[1]).try_process(64, |_, _| async { Err::<(), _>(()) });
    let mut frozen = lock(&sets[2])
        .try_process(64, |n, _| async move { if n == 3 { Err(()) } else { Ok(()) } })
        .checkpoint(&Checkpoint::new(), |n| *n);
    let mut unpolled = lock(&sets[3]);
    assert!(hung.next().now_or_never().is_none());
    assert!(failing.by_ref().count().now_or_never().is_none());
    assert!(frozen.by_ref().count().now_or_never().is_none());
    assert!(unpolled.next().now_or_never().is_some());

    for (set, words) in sets.iter().zip([
        "stalled: a key has had no release",
        "failing: 100% of attempts",
        "checkpoint stuck at position 3",
        "the consumer is not taking its outputs",
    ]) {
        let line = first_warning(set.name());
        assert!(line.contains(words), "{line}");
    }
}

#[test]
fn a_healthy_run_over_a_file_logs_nothing_and_a_live_source_that_falls_behind_does() {
    let _turn = take_turn();
    let window = Duration::from_millis(50);
    let sets = ["few keys", "many keys", "live"].map(|name| LockSet::new(name).with_window(window));
    let (sender, channel) = futures::channel::mpsc::unbounded();
    let file = |keys| stream::iter(0..).map(move |n: u64| n % keys).boxed();
    let inputs = [file(3), file(u64::MAX), channel.boxed()];
    let section = async |_| tokio::time::sleep(Duration::from_millis(2)).await;
    let pipelines = (inputs.into_iter().zip(&sets))
        .map(|(input, set)| input.lock_by(set, |n| *n).max_waiting(100).process(4, section));
    let mut all = stream::select_all(pipelines);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let mut run_for_a_window = || {
        runtime.block_on(async { tokio::time::timeout(window, all.by_ref().count()).await.ok() })
    };

    sender.unbounded_send(0).unwrap();
    (0..4).for_each(|_| _ = run_for_a_window());
    (0..200_000).for_each(|n| sender.unbounded_send(n).unwrap());
    let began = Instant::now();
    while lines_about("live").is_empty() || began.elapsed() < Duration::from_secs(1) {
        assert!(began.elapsed() < Duration::from_secs(60), "never saw a warning");
        run_for_a_window();
    }
    assert!(first_warning("live").contains("saturated: all 4 workers are busy"));
    for set in &sets[..2] {
        assert!(!set.report().verdict.is_stable());
        assert_eq!(lines_about(set.name()), [""; 0]);
    }
}

#[test]
fn a_watched_set_is_freed_with_its_last_handle() {
    let _turn = take_turn();
    let key = Arc::new(7);
    let set = LockSet::new("dropped").with_stall_after(Duration::from_millis(20));
    // A detached hold keeps its key for as long as the set lives.
    let _token = set.try_lock(key.clone()).unwrap().detach();
    let waiting = set.lock(key.clone()).enqueue();
    first_warning("dropped");
    drop(waiting);
    assert_eq!(Arc::strong_count(&key), 2);
    drop(set);
    wait_until("the set freed", || Arc::strong_count(&key) == 1);
}

#[cfg(target_os = "linux")]
#[test]
fn one_thread_starts_when_it_is_needed_and_ends_with_the_last_set() {
    fn threads() -> usize {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let names = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok());
        names.filter(|name| name.starts_with("lockset")).count()
    }

    let _turn = take_turn();
    wait_until("no watchdog", || threads() == 0);
    let sets: Vec<_> = (0..20).map(|number| impatient(&format!("set {number}"))).collect();
    let held: Vec<_> = sets.iter().map(|set| set.try_lock(SECRET)).collect();
    // A new thread takes a moment to name itself.
    std::thread::sleep(Duration::from_millis(100));
    assert_eq!(threads(), 0);

    let waiting: Vec<_> = sets.iter().map(|set| set.lock(SECRET).enqueue()).collect();
    sets.iter().for_each(|set| drop(first_warning(set.name())));
    assert_eq!(threads(), 1);
    drop((waiting, held));
    drop(sets);
    wait_until("the watchdog end", || threads() == 0);
}
