//! The page over 100,000 locks. With `--nocapture` it prints how long each answer takes.

use std::time::Instant;

use crate::server::*;
use crate::support::*;

#[tokio::test]
#[ignore = "takes 100,000 locks"]
async fn a_full_sqlite_store_gives_small_pages() {
    measure(Database::sqlite().await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_full_postgres_store_gives_small_pages() {
    measure(Database::postgres().await).await;
}

async fn measure(db: Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    let names: Vec<_> = (0..100_000).map(|n| format!("payment/acme/%+/INV-{n:06}")).collect();
    for names in names.chunks(10_000) {
        store.lock_all(names).for_fixed_time(HOUR).await.unwrap();
    }
    let waiter = spawn(store.lock_all(&names[50..100]));
    until_queued(&store, &names[50], 1).await;

    let after = |index: usize| format!("/?after={}", names[index].replace("%+", "%25%2B"));
    for (what, path, shown) in [
        ("the first page", "/".into(), &names[..50]),
        ("the last page", after(99_949), &names[99_950..]),
        ("a page of 50 queues", after(49), &names[50..100]),
        ("a search for the last name", "/?q=099999".into(), &names[99_999..]),
        ("a search that finds nothing", "/?q=nobody".into(), &[]),
    ] {
        let mut times = [(); 9].map(|()| {
            let began = Instant::now();
            assert_eq!(server.get(&path).is(200, "Locks").names(), shown, "{what}");
            began.elapsed()
        });
        times.sort();
        println!("{what}: median {:.1?}, slowest {:.1?}", times[4], times[8]);
    }
    waiter.abort();
    drop((server, store));
    db.remove().await;
}
