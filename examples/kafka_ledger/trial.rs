//! Produces the entries, starts and kills the consumers, and checks their journal.

use std::io::Read;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::process::{Child, Command};

use crate::Result;
use crate::cluster::Cluster;
use crate::ledger::{Entry, Ledger};

const ACCOUNTS: u32 = 500;
/// Entries flow until the added consumer has had its share, and for at least this many.
const LEAST_ENTRIES: usize = 20_000;
const ENTRIES_A_TICK: usize = 40;
const TICK: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(120);

fn start_consumer(cluster: &Cluster, journal: &Path) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--consumer", &cluster.brokers, &cluster.topic]).arg(journal);
    Ok(command.stdin(Stdio::piped()).kill_on_drop(true).spawn()?)
}

/// Replays the whole lines that have been added. `unread` keeps the rest.
fn catch_up(journal: &mut impl Read, unread: &mut String, ledger: &mut Ledger) -> Result {
    journal.read_to_string(unread)?;
    let whole: String = unread.drain(..unread.rfind('\n').map_or(0, |end| end + 1)).collect();
    whole.lines().try_for_each(|line| ledger.replay(line))
}

pub async fn run(brokers: Option<&str>) -> Result {
    let cluster = Cluster::new(brokers).await?;
    let (mut journal, mut unread) = (tempfile::NamedTempFile::new()?, String::new());
    let mut consumers = Vec::new();
    for _ in 0..3 {
        consumers.push(start_consumer(&cluster, journal.path())?);
    }
    let start = Instant::now();
    let say = |news: &str| println!("{:5.1} s  {news}", start.elapsed().as_secs_f64());
    say("three consumers started");

    let (mut expected, mut ledger) = (Ledger::default(), Ledger::default());
    let (mut random, mut is_disturbed) = (fastrand::Rng::with_seed(1), false);
    loop {
        let busy = ledger.posts_by_process.values().filter(|posts| **posts >= 1000).count();
        if busy < 4 || expected.posted < LEAST_ENTRIES {
            for _ in 0..ENTRIES_A_TICK {
                let account = random.u32(0..ACCOUNTS);
                let number = expected.next_number(account);
                let entry = Entry { account, number, amount: random.i64(-100..=100) };
                cluster.send(&entry)?;
                expected.post(&entry);
            }
        } else if ledger.posted >= expected.posted {
            break;
        }
        if busy == 3 && !std::mem::replace(&mut is_disturbed, true) {
            consumers.remove(0).kill().await?;
            consumers.push(start_consumer(&cluster, journal.path())?);
            say("one killed, and one added");
            say(if cluster.inject_errors() {
                "broker errors injected"
            } else {
                "no errors injected"
            });
        }
        if start.elapsed() > PATIENCE {
            return Err(format!("only {} of {} were posted", ledger.posted, expected.posted).into());
        }
        tokio::time::sleep(TICK).await;
        catch_up(&mut journal, &mut unread, &mut ledger)?;
    }

    // Waiting closes a consumer's standard input.
    for status in futures::future::join_all(consumers.iter_mut().map(Child::wait)).await {
        if !status?.success() {
            return Err("a consumer failed".into());
        }
    }
    catch_up(&mut journal, &mut unread, &mut ledger)?;
    let Ledger { posted, repeats, too_early, .. } = ledger;
    say(&format!("{posted} of {} entries posted, {repeats} repeats ignored", expected.posted));
    say(&format!("{too_early} started before their predecessor had finished"));
    if too_early > 0 || posted != expected.posted || ledger.accounts != expected.accounts {
        return Err("the ledger is wrong".into());
    }
    say(&format!("all {} balances are exact", ledger.accounts.len()));
    Ok(())
}
