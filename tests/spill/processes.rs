//! Another process that is killed, or whose disk fills up. It is this program, running one test.

use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use futures::StreamExt;
use lockset::Error;
use lockset::spill::{Backlog, BacklogError};
use tempfile::tempdir;

use crate::lasting::next_start;
use crate::support::*;

const PATH: &str = "LOCKSET_TEST_BACKLOG";

struct Other(Child, Lines<BufReader<ChildStdout>>);

impl Other {
    /// Runs the present test again, after the shell command `first`, and gives it `path`.
    fn start(first: &str, path: &Path) -> Self {
        let mut child = Command::new("sh")
            .args(["-c", &format!("{first}; exec \"$0\" \"$@\"")])
            .arg(std::env::current_exe().unwrap())
            .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
            .env(PATH, path)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    /// The next line that it prints with `say`.
    fn hear(&mut self) -> Option<String> {
        self.1.find_map(|line| Some(line.unwrap().split_once("said ")?.1.to_owned()))
    }
}

impl Drop for Other {
    fn drop(&mut self) {
        _ = self.0.kill();
        self.0.wait().unwrap();
    }
}

fn say(what: impl std::fmt::Display) {
    println!("said {what}");
}

/// In the other process, the path that it has been given.
fn given_path() -> Option<PathBuf> {
    std::env::var_os(PATH).map(PathBuf::from)
}

#[tokio::test]
async fn a_temporary_backlog_leaves_nothing_behind() {
    if let Some(directory) = given_path() {
        let (set, backlog) = (set(), Backlog::temporary_in(directory).unwrap());
        let mut outputs = lock(events(0..9_000), &set, &backlog).process(8, hang_if_dead);
        take(&mut outputs, 6_000).await;
        poll_until(&mut outputs, || set.metrics().spilled_bytes > 0).await;
        say("spilled");
        return poll_until(&mut outputs, || false).await;
    }
    let directory = tempdir().unwrap();
    assert_eq!(Other::start(":", directory.path()).hear().unwrap(), "spilled");
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn after_a_kill_each_key_resumes_with_no_gap() {
    if let Some(path) = given_path() {
        let backlog = Backlog::open(path).unwrap();
        let mut outputs = lock(events(0..u32::MAX), &set(), &backlog)
            .process(8, |event| async move {
                if event.id == 300 { hang_if_dead(event).await } else { event }
            });
        loop {
            let last = take(&mut outputs, 5_000).await.pop().unwrap();
            backlog.flush().await.unwrap();
            say(last.id);
        }
    }
    let directory = tempdir().unwrap();
    let path = directory.path().join("backlog");
    let mut other = Other::start(":", &path);
    let flushed: u32 = [(); 3].map(|()| other.hear().unwrap())[2].parse().unwrap();
    assert_eq!(Backlog::open(&path).unwrap_err(), BacklogError::InUse(path.clone()));
    drop(other);

    let mut dead = next_start(&path, 0..0).await;
    dead.retain(|event| event.key == DEAD);
    let last = dead.last().unwrap().id;
    assert!(last + 3 > flushed);
    assert_in_order(&dead, (300..=last).step_by(3));
}

#[tokio::test]
async fn a_disk_that_takes_no_more_stops_the_input_and_loses_nothing() {
    if let Some(directory) = given_path() {
        for backlog in [Backlog::temporary_in(&directory), Backlog::open(directory.join("backlog"))]
        {
            let set = set();
            let guard = set.try_lock(DEAD).unwrap();
            let input = events(0..150_000);
            let mut outputs = lock(input, &set, &backlog.unwrap()).process(8, std::future::ready);
            let (mut seen, mut guard, mut read_by_the_error) = (Vec::new(), Some(guard), 0);
            while let Some(output) = soon(outputs.next()).await {
                match output {
                    Ok(event) => seen.push(event),
                    Err(Error::Backlog(_)) if guard.take().is_some() => {
                        read_by_the_error = set.metrics().received;
                    }
                    Err(error) => assert!(matches!(error, Error::Backlog(_))),
                }
            }
            assert_in_order(&seen, 0..150_000);
            say((1..150_000).contains(&read_by_the_error));
        }
        return;
    }
    let directory = tempdir().unwrap();
    let mut other = Other::start("trap '' XFSZ; ulimit -f 2048", directory.path());
    assert_eq!([other.hear(), other.hear()].map(Option::unwrap), ["true", "true"]);
}

/// Events on a key each. Their rows share the file's pages, so deleting them makes a large journal.
fn scattered(count: u32) -> impl futures::Stream<Item = Event> {
    events(0..count).map(|Event { id, .. }| Event { id, key: id, body: "x".repeat(3_000) })
}

#[tokio::test]
async fn deleting_a_large_backlog_takes_little_memory() {
    if let Some(directory) = given_path() {
        let (set, backlog) = (set(), Backlog::temporary_in(directory).unwrap());
        let _guard = set.lock_all(0..20_000).await;
        let mut outputs = lock(scattered(20_000), &set, &backlog);
        poll_until(&mut outputs, || set.metrics().waiting == 20_000).await;
        backlog.flush().await.unwrap();
        // The limit is on all of SQLite in this process.
        let limit = "PRAGMA hard_heap_limit = 32000000";
        rusqlite::Connection::open_in_memory().unwrap().query_row(limit, [], |_| Ok(())).unwrap();
        drop(outputs);
        return say(format!("{:?}", backlog.flush().await));
    }
    let directory = tempdir().unwrap();
    assert_eq!(Other::start(":", directory.path()).hear().unwrap(), "Ok(())");
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs `unshare`, to have a small disk of its own"]
async fn a_backlog_that_has_filled_its_disk_recovers_when_its_keys_move() {
    if let Some(directory) = given_path() {
        let (set, backlog) = (set(), Backlog::open(directory.join("backlog")).unwrap());
        let mut guard = Some(set.lock_all(0..30_000).await);
        let mut outputs =
            lock(scattered(30_000), &set, &backlog).process(8, |it| async move { it.id });
        let mut ids = Vec::new();
        while let Some(output) = soon(outputs.next()).await {
            match output {
                Ok(id) => ids.push(id),
                Err(Error::Backlog(BacklogError::DiskFull(_))) => guard = None,
                Err(error) => panic!("{error}"),
            }
        }
        ids.sort_unstable();
        return say(guard.is_none() && ids == Vec::from_iter(0..30_000));
    }
    let mount = format!("mount -t tmpfs -o size=80m tmpfs \"${PATH}\" && exec \"$0\" \"$@\"");
    let first = format!("exec unshare -rm sh -c '{mount}' \"$0\" \"$@\" --ignored");
    let directory = tempdir().unwrap();
    assert_eq!(Other::start(&first, directory.path()).hear().unwrap(), "true");
}
