//! Eight processes post transfers under a store's locks, while holders are killed, holders are
//! paused past their lease, and the database is restarted. It checks the outcome. Unix only.
//!
//! ```text
//! cargo run --features sqlite --example store_transfers
//! cargo run --features sqlite,postgres --example store_transfers -- URL [COMMAND THAT RESTARTS IT]
//! ```

#[path = "store_transfers/ledger.rs"]
mod ledger;
#[path = "store_transfers/teller.rs"]
mod teller;

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, thread};

use ledger::{ACCOUNTS, Ledger, Transfer};
use lockset::store::Store;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const TELLERS: usize = 8;
const TRANSFERS: usize = 1000;
const LEASE: Duration = Duration::from_secs(1);
const TIME_LIMIT: Duration = Duration::from_secs(55);
/// Set, to the store's address, in each teller.
const TELLER: &str = "STORE_TRANSFERS_TELLER";

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    Pause,
    Restart,
}

fn fault_of(transfer: usize) -> Option<Fault> {
    match (transfer, transfer % 200) {
        (500, _) => Some(Fault::Restart),
        (_, 40) => Some(Fault::Kill),
        (_, 140) => Some(Fault::Pause),
        _ => None,
    }
}

/// This process keeps the ledger, hands out the transfers, and causes the faults.
struct Bank {
    address: String,
    restart: Vec<String>,
    ledger: Mutex<Ledger>,
    tellers: Vec<Mutex<Child>>,
    next_transfer: AtomicUsize,
    killed: AtomicUsize,
    paused: AtomicUsize,
}

fn hire(address: &str) -> Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    Ok(command.env(TELLER, address).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?)
}

fn run(command: &mut Command) -> Result<()> {
    if command.status()?.success() { Ok(()) } else { Err(format!("{command:?} failed").into()) }
}

impl Bank {
    /// Keeps a teller busy, and gives the transfer of one that is killed to its replacement.
    fn supervise(&self, teller: &Mutex<Child>) -> Result<()> {
        let mut unfinished = None;
        loop {
            let mut child = teller.lock().unwrap();
            let (mut replies, requests) = child.stdin.take().zip(child.stdout.take()).unwrap();
            drop(child);
            for request in BufReader::new(requests).lines() {
                let Some(reply) = self.answer(teller, &request?, &mut unfinished)? else { break };
                // If the teller has been killed, the next read ends the loop.
                let _ = writeln!(replies, "{reply}");
            }
            drop(replies);
            let mut child = teller.lock().unwrap();
            match child.wait()?.code() {
                Some(0) => return Ok(()),
                Some(_) => return Err("a teller failed".into()),
                None => self.killed.fetch_add(1, Relaxed),
            };
            *child = hire(&self.address)?;
        }
    }

    /// Returns `None` when no transfer is left.
    fn answer(
        &self,
        teller: &Mutex<Child>,
        request: &str,
        unfinished: &mut Option<(usize, Option<Fault>)>,
    ) -> Result<Option<String>> {
        let (number, fault) = unfinished.get_or_insert_with(|| {
            let number = self.next_transfer.fetch_add(1, Relaxed);
            (number, fault_of(number))
        });
        let transfer = Transfer::number(*number);
        Ok(Some(match request.split(' ').collect::<Vec<_>>()[..] {
            ["next"] if *number >= TRANSFERS => return Ok(None),
            ["next"] => number.to_string(),
            ["read", token] => {
                let token = token.parse()?;
                let balances = self.ledger.lock().unwrap().read(transfer, token);
                // The worst moment: the teller holds the locks, and is about to write.
                if let Some(fault) = fault.take() {
                    self.cause(fault, teller, transfer, token)?;
                }
                balances.map_or("stale".into(), |[from, to]| format!("{from} {to}"))
            }
            ["write", token, from, to] => {
                let balances = [from.parse()?, to.parse()?];
                if self.ledger.lock().unwrap().write(transfer, token.parse()?, balances) {
                    *unfinished = None;
                    "posted".into()
                } else {
                    "stale".into()
                }
            }
            _ => return Err(format!("a teller said {request:?}").into()),
        }))
    }

    fn cause(
        &self,
        fault: Fault,
        teller: &Mutex<Child>,
        transfer: Transfer,
        token: u64,
    ) -> Result<()> {
        match (fault, self.restart.split_first()) {
            (Fault::Kill, _) => teller.lock().unwrap().kill()?,
            (Fault::Pause, _) => {
                let (id, began) = (teller.lock().unwrap().id(), Instant::now());
                let signal =
                    |name| run(Command::new("sh").arg("-c").arg(format!("kill -{name} {id}")));
                signal("STOP")?;
                // On SQLite, nobody can pass a process that was stopped inside a transaction.
                while !self.ledger.lock().unwrap().is_stale(transfer, token)
                    && began.elapsed() < 4 * LEASE
                {
                    thread::sleep(LEASE / 100);
                }
                self.paused.fetch_add(1, Relaxed);
                signal("CONT")?;
            }
            (Fault::Restart, Some((program, arguments))) => {
                run(Command::new(program).args(arguments))?
            }
            // SQLite runs inside the tellers, so this is its crash.
            (Fault::Restart, None) => self.kill_all(),
        }
        Ok(())
    }

    fn kill_all(&self) {
        self.tellers.iter().for_each(|teller| drop(teller.lock().unwrap().kill()));
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if let Ok(address) = env::var(TELLER) {
        return teller::work(&address).await;
    }
    let (directory, began) = (tempfile::tempdir()?, Instant::now());
    let mut arguments = env::args().skip(1);
    let address =
        arguments.next().unwrap_or_else(|| directory.path().join("locks.db").display().to_string());
    // A wrong address fails here, and not in tellers that wait for the database to come back.
    drop(Store::open(&address).await?);
    let bank: &Bank = Box::leak(Box::new(Bank {
        tellers: (0..TELLERS).map(|_| hire(&address).map(Mutex::new)).collect::<Result<_>>()?,
        address,
        restart: arguments.collect(),
        ledger: Mutex::default(),
        next_transfer: 0.into(),
        killed: 0.into(),
        paused: 0.into(),
    }));

    let (ended, endings) = std::sync::mpsc::channel();
    for teller in &bank.tellers {
        let ended = ended.clone();
        thread::spawn(move || ended.send(bank.supervise(teller)));
    }
    let outcome = (0..TELLERS).try_for_each(|_| {
        endings
            .recv_timeout(TIME_LIMIT.saturating_sub(began.elapsed()))
            .map_err(|_| "it is stuck")?
    });
    outcome.inspect_err(|_| bank.kill_all())?;

    let store = Store::open(&bank.address).await?;
    store
        .lock_all((0..ACCOUNTS).map(teller::lock_name))
        .max_wait(3 * LEASE)
        .await?
        .unlock()
        .await?;
    let ledger = bank.ledger.lock().unwrap();
    println!(
        "{} transfers by {TELLERS} processes in {:.1?}: {} killed, {} paused, one restart, {} stale writes refused",
        ledger.posted,
        began.elapsed(),
        bank.killed.load(Relaxed),
        bank.paused.load(Relaxed),
        ledger.refused_writes,
    );
    let mut expected = [0; ACCOUNTS];
    for Transfer { from, to, amount } in (0..TRANSFERS).map(Transfer::number) {
        expected[from] -= amount;
        expected[to] += amount;
    }
    assert_eq!((ledger.posted, ledger.balances), (TRANSFERS, expected), "an update was lost");
    assert!(ledger.refused_writes > 0, "no paused holder was overtaken");
    println!("Every balance is right, and every lock is free.");
    Ok(())
}
