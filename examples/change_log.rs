//! Applies a change log with retries and a checkpoint, is killed, and resumes with no gap.
//!
//! `cargo run --example change_log` runs the applier as a child process, kills it twice part of the
//! way through, lets a third finish, and checks the replica.
//!
//! Delivery is at least once: what was applied after the last saved checkpoint is applied again.
//! Whoever reads the replica skips those repeats, which are at or before their row's last position.

use std::collections::HashMap;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use lockset::backon::ExponentialBuilder;
use lockset::{Checkpoint, LockSet, LockStreamExt};

const CHANGES: u64 = 3_000;
const ROWS: u64 = 50;
const SAVE_EVERY: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Change {
    position: u64,
    row: u64,
}

/// The source, whose positions skip as a database's do.
fn change_log() -> impl Iterator<Item = Change> {
    let mut random = fastrand::Rng::with_seed(1);
    (1..=CHANGES).map(move |n| Change { position: n * 10, row: random.u64(..ROWS) })
}

/// The source falls quiet at `lull_at`, so that an applier cannot finish before it is killed.
async fn deliver(change: Change, lull_at: u64) -> Change {
    if change.position == lull_at {
        tokio::time::sleep(Duration::from_secs(60)).await;
    }
    change
}

/// The target: a file with a line for each write, behind a connection that is slow and unreliable.
#[derive(Clone)]
struct Replica(Arc<File>);

impl Replica {
    async fn write(self, change: Change, attempt: u32) -> io::Result<()> {
        tokio::time::sleep(Duration::from_millis(change.position % 7)).await;
        if change.position.is_multiple_of(13) && attempt < 3 {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        // Lines of 16 bytes never cross a page, so a kill cannot tear one.
        (&*self.0).write_all(format!("{:010} {:04}\n", change.position, change.row).as_bytes())
    }
}

fn load_checkpoint(directory: &Path) -> Result<Option<u64>, Box<dyn Error>> {
    match fs::read_to_string(directory.join("checkpoint")) {
        Ok(text) => Ok(Some(text.parse()?)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// The rename makes it atomic. To survive a power cut too, sync the replica and this file first.
fn save_checkpoint(directory: &Path, checkpoint: &Checkpoint) -> io::Result<()> {
    let Some(position) = checkpoint.position() else { return Ok(()) };
    fs::write(directory.join("checkpoint.new"), position.to_string())?;
    fs::rename(directory.join("checkpoint.new"), directory.join("checkpoint"))?;
    writeln!(io::stdout(), "{position}")
}

#[tokio::main]
async fn apply(directory: &Path, lull_at: u64) -> Result<(), Box<dyn Error>> {
    let resume_after = load_checkpoint(directory)?;
    let file = File::options().create(true).append(true).open(directory.join("replica"))?;
    let replica = Replica(Arc::new(file));
    let rows = LockSet::<u64>::new("rows");
    let checkpoint = Checkpoint::for_unique_positions();
    let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(2));

    let mut applied = stream::iter(change_log().filter(move |c| Some(c.position) > resume_after))
        .then(move |change| deliver(change, lull_at))
        .lock_by(&rows, |change| change.row)
        .lease(Duration::from_secs(30))
        .try_process(32, move |change, attempt| replica.clone().write(change, attempt.number()))
        .retry(backoff, |error| error.kind() == io::ErrorKind::ConnectionReset)
        .checkpoint(&checkpoint, |change| change.position)
        .spawned()
        .enumerate();
    while let Some((count, outcome)) = applied.next().await {
        // A change that fails for good is not settled, so the next run starts with it.
        outcome?;
        if count % SAVE_EVERY == 0 {
            save_checkpoint(directory, &checkpoint)?;
        }
    }
    Ok(save_checkpoint(directory, &checkpoint)?)
}

/// Runs the applier, and kills it once it has saved a checkpoint beyond `kill_after`.
fn run_applier(directory: &Path, kill_after: Option<u64>) -> Result<(), Box<dyn Error>> {
    let lull_at = kill_after.map_or(u64::MAX, |position| position + CHANGES * 2);
    let mut command = Command::new(std::env::current_exe()?);
    let mut child =
        command.arg(directory).arg(lull_at.to_string()).stdout(Stdio::piped()).spawn()?;
    let mut saved = BufReader::new(child.stdout.take().ok_or("no pipe")?).lines();
    for position in saved.by_ref() {
        let position: u64 = position?.parse()?;
        if kill_after.is_some_and(|limit| position > limit) {
            child.kill()?;
            break;
        }
    }
    let status = child.wait()?;
    assert_eq!(status.success(), kill_after.is_none(), "the applier ended with {status}");
    Ok(())
}

/// Checks that each row got its changes in order with no gap, and that all up to `checkpoint` are
/// there. Returns the numbers of changes and of repeats.
fn check_replica(directory: &Path, checkpoint: u64) -> Result<(usize, usize), Box<dyn Error>> {
    let mut rows = HashMap::<u64, Vec<u64>>::new();
    let mut repeats = 0;
    for line in fs::read_to_string(directory.join("replica"))?.lines() {
        let (position, row) = line.split_once(' ').ok_or("a torn line")?;
        let (position, history) = (position.parse()?, rows.entry(row.parse()?).or_default());
        if history.last() < Some(&position) {
            history.push(position);
        } else {
            repeats += 1;
        }
    }
    for row in 0..ROWS {
        let history = rows.entry(row).or_default();
        let expected: Vec<_> = change_log().filter(|c| c.row == row).map(|c| c.position).collect();
        assert!(expected.starts_with(history), "row {row} has a gap or is out of order");
        let missing = expected.get(history.len());
        assert!(
            missing.is_none_or(|first| *first > checkpoint),
            "the checkpoint passed {missing:?}"
        );
    }
    Ok((rows.values().map(Vec::len).sum(), repeats))
}

fn main() -> Result<(), Box<dyn Error>> {
    if let [_, directory, lull_at] = &std::env::args().collect::<Vec<_>>()[..] {
        return apply(Path::new(directory), lull_at.parse()?);
    }
    let directory = tempfile::tempdir()?;
    let (mut saved, mut changes, mut repeats) = (0, 0, 0);
    for kill_after in [Some(CHANGES * 2), Some(CHANGES * 6), None] {
        run_applier(directory.path(), kill_after)?;
        let may_repeat = repeats + changes - (saved / 10) as usize;
        saved = load_checkpoint(directory.path())?.ok_or("no checkpoint was saved")?;
        (changes, repeats) = check_replica(directory.path(), saved)?;
        assert!(repeats <= may_repeat, "the applier did not resume from its checkpoint");
        let ending = if kill_after.is_some() { "killed" } else { "finished" };
        println!("{ending} at checkpoint {saved}: {changes} changes applied, {repeats} repeats");
    }
    assert_eq!((changes as u64, saved), (CHANGES, CHANGES * 10));
    println!("every row has all its changes, in order");
    Ok(())
}
