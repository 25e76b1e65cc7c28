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
