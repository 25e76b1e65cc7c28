//! The list, the queues and release.

use crate::server::*;
use crate::support::*;

on_stores!(both:
    pages_and_searches_cover_every_lock_once,
    a_queue_is_shown_in_order,
    a_queue_without_a_holder_is_found_by_its_name,
    the_filter_lists_only_names_with_waiters_through_paging_and_a_release,
    a_release_takes_the_hold_shown_and_never_its_successor,
    any_name_stays_text_and_can_be_released;
    sqlite: it_starts_without_its_database_and_finds_it_later;
    postgres: an_outage_is_reported_without_the_password_until_it_ends
);

async fn pages_and_searches_cover_every_lock_once(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    server.get("/").is(200, "No locks are held");
    let names: Vec<_> = (0..100).map(|n| format!("job/{n:03}")).collect();
    store.lock_all(&names).owner("ann").for_fixed_time(HOUR).await.unwrap();
    hold(&store, "other", "bob 100%").await;

    let first = server.get("/?q=job%2F").is(200, "59m");
    let second = server.get(&first.link("/?q=job%2F&after="));
    assert_eq!([first.names(), second.names()], [&names[..50], &names[50..]]);
    assert!(!second.body.contains("Next page"));
    assert_eq!(server.get("/?q=%25").names(), ["other"]);
    server.get("/?q=nobody").is(200, "No lock matches");
    server.get("/?q=%00").is(400, "NUL");
}

async fn a_queue_is_shown_in_order(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    hold(&store, "a", "ann").await;
    for place in 1..=5 {
        spawn(store.lock("a").owner(format!("waiter-{}", 6 - place)));
        until_queued(&store, "a", place).await;
    }
    let waiters = |reply: &Reply| -> String {
        reply.body.split("waiter-").skip(1).map(|rest| &rest[..1]).collect()
    };
    let list = server.get("/").is(200, "and 2 more");
    assert_eq!(waiters(&list), "543");
    assert_eq!(waiters(&server.get(&list.link("/lock?"))), "54321");
}

async fn a_queue_without_a_holder_is_found_by_its_name(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    hold(&store, "a", "ann").await;
    spawn(store.lock_all(["a", "free"]).owner("waits-for-both"));
    until_queued(&store, "free", 1).await;
    server.get("/?q=free").is(200, "Not held").is(200, "waits-for-both");
}

async fn the_filter_lists_only_names_with_waiters_through_paging_and_a_release(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    hold(&store, "idle", "ann").await;
    hold(&store, "job/00", "bob").await;
    let filtered = server.get("/").link("/?q=&queued");
    server.get(&filtered).is(200, "Nobody is waiting");
    // Only the first of these has a hold.
    let names: Vec<_> = (0..60).map(|n| format!("job/{n:02}")).collect();
    spawn(store.lock_all(&names).owner("cy"));
    spawn(store.lock("job/00").owner("dee"));
    until_queued(&store, "job/00", 2).await;

    let first = server.get(&filtered);
    let second = server.get(&first.link("/?q=&queued=true&after="));
    assert_eq!([first.names(), second.names()], [&names[..50], &names[50..]]);
    for (text, found) in [("59", &names[59..]), ("bob", &names[..1]), ("dee", &names[..1])] {
        assert_eq!(server.get(&format!("/?q={text}&queued=true")).names(), found);
    }
    server.get("/?q=idle&queued=true").is(200, "No lock with waiters matches");
    let action = server.get(&first.link("/release?")).link("/release?");
    server.post(&action, "").is(303, "queued=true&done=released");
}

async fn a_release_takes_the_hold_shown_and_never_its_successor(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    let first = store.lock("a").owner("ann").await.unwrap();
    let next = spawn(store.lock("a"));
    until_queued(&store, "a", 1).await;
    let link = server.get("/").link("/release?");
    let action = server.get(&link).is(200, "Release this hold?").is(200, "ann").link("/release?");
    assert_eq!(token(&store, "a").await, Some(first.token()));

    server.post(&action, "").is(303, "done=released");
    first.lost().await;
    let next = next.await.unwrap().unwrap();
    server.post(&action, "").is(303, "done=ended");
    server.get(&link).is(303, "done=ended");
    assert_eq!(server.post("/release?name=a", "").status, 400);
    assert_eq!(token(&store, "a").await, Some(next.token()));
}

async fn any_name_stays_text_and_can_be_released(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    for name in ["<i>\"'&amp;", "a\nb\r\n\u{202e}\x1b", " +%2F&token=1#é ", &"<i>".repeat(341)] {
        hold(&store, name, name).await;
        let list = server.get("/");
        let confirmation = server.get(&list.link("/release?"));
        for page in [&list, &confirmation, &server.get(&list.link("/lock?"))] {
            assert!(!page.body.contains("<i>") && !page.body.contains(['\u{202e}', '\x1b']));
        }
        server.post(&confirmation.link("/release?"), "").is(303, "done=released");
        assert_eq!(token(&store, name).await, None);
    }
    assert!(!server.get("/?q=%22%3E%3Ci%3E&done=%3Ci%3E").body.contains("<i>"));
}

async fn it_starts_without_its_database_and_finds_it_later(db: &Database) {
    let directory = format!("{}.later", db.address());
    let server = Server::on(&format!("{directory}/locks.db"));
    assert!(server.process.output("err").contains("unavailable"));
    for path in ["/", "/types"] {
        server.get(path).is(503, "The database cannot be reached");
    }
    std::fs::create_dir(directory).unwrap();
    server.get("/").is(200, "No locks are held");
}

async fn an_outage_is_reported_without_the_password_until_it_ends(db: &Database) {
    let url = db.address();
    let password = between(url.trim_start_matches("postgres:"), ":", "@");
    let mut outage = db.outage();
    // The proxy reads the traffic, so it goes without TLS.
    let (base, schema) = (url.split('?').next().unwrap(), url.rsplit(['&', '?']).next().unwrap());
    let server = Server::on(&db.proxy().divert(&format!("{base}?sslmode=disable&{schema}")));
    for _ in 0..2 {
        let page = server.get("/").is(503, "The database cannot be reached");
        assert!(!(page.body + &server.process.output("err")).contains(password));
        drop(outage);
        server.get("/").is(200, "No locks are held");
        outage = db.outage();
    }
}
