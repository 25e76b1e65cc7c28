//! Lockset's process. `jvm/Peer.java` is the peers', and does the same.
//!
//! It takes its settings from `BENCH_*` variables. It warms up in a group of its own and prints
//! `warm`, prints `start` at the first section of the run, and prints a report at the end. Then it
//! finishes nothing more, and waits to be killed.

use std::cell::RefCell;
use std::io::Read;
use std::time::Duration;

use futures::StreamExt;
use lockset::LockSet;
use lockset::kafka::{ClientConfig, Consumer};
use lockset::spill::Backlog;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::audit::Audit;
use crate::timer::Timer;
use crate::workload::{Record, STUCK_KEY};

pub fn text(name: &str) -> String {
    std::env::var(format!("BENCH_{name}")).unwrap()
}

pub fn number(name: &str) -> u64 {
    text(name).parse().unwrap()
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() {
    if number("WARM_UP_MS") > 0 {
        run(true).await;
    }
    println!("warm");
    run(false).await;
}

async fn run(is_warm_up: bool) {
    let (topic, group, window) = match is_warm_up {
        true => (text("WARM_UP_TOPIC"), text("GROUP") + "-warm", number("WARM_UP_MS")),
        false => (text("TOPIC"), text("GROUP"), number("WINDOW_MS")),
    };
    let (sleeps, is_stuck) = (number("SLEEPS") == 1, number("STUCK") == 1 && !is_warm_up);
    let (window, records) = (Duration::from_millis(window), number("RECORDS"));
    let audit = &RefCell::new(Audit::new(window, &text("FINISHED")));
    let (timer, started) = (&Timer::start(), &Notify::new());

    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", text("BROKERS")).set("group.id", group);
    let consumer = Consumer::builder(config.set("group.instance.id", "only"));
    let lock = consumer.subscribe(&[&topic]).unwrap();
    let mut lock = lock.lock_by(&LockSet::new("keys"), Record::key_of);
    if is_stuck {
        lock = lock.spill_to(&Backlog::temporary().unwrap());
    }
    let mut outputs = lock.process(number("CONCURRENCY") as usize, |message| async move {
        let record = Record::read(&message);
        if audit.borrow().began.is_none() {
            started.notify_one();
        }
        audit.borrow_mut().start(&record);
        if is_stuck && record.key == STUCK_KEY {
            std::future::pending::<()>().await;
        }
        if sleeps {
            timer.sleep(Duration::from_micros(record.micros.into())).await;
        }
        audit.borrow_mut().finish(&record);
    });

    let work = async {
        while audit.borrow().finished < records {
            outputs.next().await.unwrap().unwrap();
        }
    };
    let until_a_window_has_no_repeat = async {
        timeout(Duration::from_secs(120), started.notified()).await.expect("no record came");
        if !is_warm_up {
            println!("start");
        }
        let mut before = None;
        while before
            .replace(audit.borrow().progress())
            .is_none_or(|it| it != audit.borrow().progress())
        {
            sleep(window).await;
        }
    };
    tokio::select! { biased; () = until_a_window_has_no_repeat => {}, () = work => {} }
    if is_warm_up {
        return outputs.close().await.unwrap();
    }
    println!("{}", audit.borrow_mut().report());
    _ = std::io::stdin().read(&mut [0]);
}
